"""Input and output that the read-only commands share."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from elbowroom.cli.connecting import with_credentials
from elbowroom.cli.options import ClusterFlags, trust_of

if TYPE_CHECKING:
    from elbowroom.cluster.snapshot import Snapshot
    from elbowroom.kube.credentials import Credentials
    from elbowroom.kube.resource import Query

Files = Annotated[tuple[Path, ...], Parameter(name="--from", allow_leading_hyphen=True)]
OUTPUT_FLAG = Parameter(alias="-o", help="The output format.")
Output = Annotated[Literal["text", "json", "yaml", "html"], OUTPUT_FLAG]

_OBJECTS_PER_COLLECTION = 10_000


def read_snapshot(
    files: Sequence[Path],
    cluster: ClusterFlags,
    queries: "Sequence[Query[Any]]",
    trusted: tuple[str, ...] = (),
    credentials: "Credentials | None" = None,
) -> "Snapshot":
    """Pass the `credentials` if they are loaded already: a piped kubeconfig can be read once."""
    from elbowroom.reports import sources

    trust = trust_of(trusted)
    # The objects live to the end, so most collections would free nothing (benchmark `status`).
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    if files:
        return sources.from_files(files, queries, trust)
    credentials = credentials or cluster.credentials()
    snapshot = with_credentials(credentials, lambda x: sources.from_cluster(x, queries, trust))
    snapshot.source = credentials.context_name
    return snapshot


def emit(report: object, output: Literal["json", "yaml"]) -> None:
    import msgspec

    from elbowroom.kube import yamltext

    if output == "json":
        print(msgspec.json.format(msgspec.json.encode(report)).decode())
    else:
        print(yamltext.dump_all([msgspec.to_builtins(report)]), end="")
