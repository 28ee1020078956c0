"""Runs a coroutine with a Kubernetes client, from a command that is not itself async."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from elbowroom.cli.options import ClusterFlags

if TYPE_CHECKING:
    from elbowroom.kube.client import Client
    from elbowroom.kube.credentials import Credentials

T = TypeVar("T")


def with_client(
    cluster: ClusterFlags, act: "Callable[[Client], Awaitable[T]]", manager: str = "elbowroom"
) -> T:
    return with_credentials(cluster.credentials(), act, manager)


def with_credentials(
    credentials: "Credentials", act: "Callable[[Client], Awaitable[T]]", manager: str = "elbowroom"
) -> T:
    import asyncio

    from elbowroom.kube.client import connect

    # Python 3.11 calls repr() on a task's result, which is slow for a whole snapshot.
    results: list[T] = []

    async def run() -> None:
        async with connect(credentials, manager) as client:
            results.append(await act(client))

    asyncio.run(run())
    return results[0]
