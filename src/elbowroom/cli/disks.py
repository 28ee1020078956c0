from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Literal

import cyclopts
from cyclopts import Parameter

from elbowroom.cli.connecting import with_client
from elbowroom.cli.consent import ASK_FIRST, Consent, tell
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags, namespace_name
from elbowroom.cluster import wording
from elbowroom.kube.errors import BadInput, Failure

if TYPE_CHECKING:
    from elbowroom.kube.client import Client
    from elbowroom.storage.admin.moves import MovePlan
    from elbowroom.storage.admin.plan import CommandPlan
    from elbowroom.storage.admin.storage_state import StorageState

app = cyclopts.App(name="disks", help="Move or adopt volumes, replace a disk, or retire a node.")


@app.command
def adopt(
    *,
    source: Annotated[Literal["topolvm", "orphans"] | None, Parameter(name="--from")] = None,
    node: str | None = None,
    lv: str | None = None,
    claim: str | None = None,
    storage_class: Annotated[str | None, Parameter(name="--class")] = None,
    block: bool = False,
    pool: str | None = None,
    undo: bool = False,
    consent: Consent = ASK_FIRST,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> int:
    """Adopt existing logical volumes, without copying data. If interrupted, run it again.

    Example: `elbowroom disks adopt --from topolvm --node worker-1 --dry-run`

    Parameters
    ----------
    source
        TopoLVM's volumes and StorageClasses, or Elbowroom's own volumes that have lost their PV.
    node
        Only this node's volumes.
    lv
        In place of --from: one logical volume on --node, as GROUP/NAME.
    claim
        With --lv: the PVC to bind it to, as NAMESPACE/NAME. It is created if it does not exist.
    storage_class
        With --lv or orphans: the StorageClass, if no PVC names one. Default: one of the pool's.
    block
        With --lv: it is a raw block volume.
    pool
        With topolvm: the DiskPool to use, if not exactly one matches.
    undo
        Reverse an adoption from TopoLVM, or one made with --lv.
    """
    from elbowroom.storage.admin import orphans
    from elbowroom.storage.admin.migration import Migration

    if (source is None) == (lv is None):
        raise BadInput("pass one of --from topolvm, --from orphans and --lv GROUP/NAME")
    for flag, given, suits in (
        ("--claim", claim, lv),
        ("--block", block, lv),
        ("--class", storage_class, source != "topolvm"),
        ("--pool", pool, source == "topolvm"),
        ("--undo", undo, source != "orphans"),
    ):
        if given and not suits:
            chosen = f"--from {source}" if source else "--lv"
            raise BadInput(f"{flag} does not go with {chosen}")
    if lv is not None and not (node and (claim or undo)):
        raise BadInput("--lv needs --node and --claim")

    async def planned(client: "Client", state: "StorageState") -> "CommandPlan":
        if lv is not None and node:
            if undo:
                return orphans.plan_undo(client, state, node, lv)
            return await orphans.plan_adoption(
                client, state, node, lv, claim or "", storage_class, block
            )
        if source == "orphans":
            return orphans.plan_orphans(client, state, node, storage_class)
        migration = Migration(client, state, node)
        await migration.load()
        return migration.plan_undo() if undo else await migration.plan_adoption(pool)

    return _run(planned, consent, cluster)


@app.command
def move(
    claims: list[str],
    /,
    *,
    namespace: Annotated[str, Parameter(alias="-n")] = "default",
    to: str | None = None,
    consent: Consent = ASK_FIRST,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> int:
    """Move PVCs to another node. Their pod runs during the copy, and stops for the last changes.

    The move carries on if this command is stopped. Exit 1 if it fails.

    Example: `elbowroom disks move data-pg-0 -n shop --dry-run`

    Parameters
    ----------
    claims
        PVCs on one node. They move together, with the other local PVCs of their pods.
    namespace
        The PVCs' namespace.
    to
        The target. Default: the best node that can also run the pod.
    """
    from elbowroom.storage.admin import moves

    namespace_name("--namespace", namespace)
    if bad := [name for name in claims if not name or "/" in name]:
        raise BadInput(f"{bad[0]!r} is not a claim's name: give its namespace with -n")
    if to == "":
        raise BadInput("--to needs a node's name")
    return _move(lambda x: moves.plan_move(x, namespace, claims, to or ""), consent, cluster)


@app.command
def drain(
    node: str, /, *, consent: Consent = ASK_FIRST, cluster: ClusterFlags = CURRENT_CLUSTER
) -> int:
    """Move all of a node's PVCs to other nodes, each pod's together.

    The moves carry on if this command is stopped. Exit 1 if one fails.

    Example: `elbowroom disks drain worker-3 --dry-run`

    Parameters
    ----------
    node
        A Ready node. This neither cordons it, nor evicts its pods that have no volume.
    """
    from elbowroom.storage.admin import moves

    return _move(lambda client: moves.plan_drain(client, node), consent, cluster)


@app.command
def retire(
    node: str, /, *, consent: Consent = ASK_FIRST, cluster: ClusterFlags = CURRENT_CLUSTER
) -> int:
    """Delete the PVCs on a dead node, and their pods, so that they start empty on another node.

    Example: `elbowroom disks retire worker-3 --dry-run`

    Parameters
    ----------
    node
        A node that is not Ready, or whose Node has been deleted.
    """
    from elbowroom.storage.admin import retire

    async def planned(client: "Client", state: "StorageState") -> "CommandPlan":
        return retire.plan(client, state, node)

    return _run(planned, consent, cluster)


@app.command
def replace(
    node: str,
    old: str,
    new: str,
    /,
    *,
    consent: Consent = ASK_FIRST,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> int:
    """Move a disk's volumes to a new disk, or rebuild a missing disk's mirrors on it.

    Pods keep running, and the agent carries on if this command is stopped.

    Example: `elbowroom disks replace worker-1 /dev/sdb /dev/sdd`

    Parameters
    ----------
    node
        The node that has the disks.
    old
        The disk to remove, by its name or UUID in the node's NodeStorage.
    new
        An empty disk, or one that is in the same volume group already.
    """
    from elbowroom.storage.admin import replace

    async def planned(client: "Client", state: "StorageState") -> "CommandPlan":
        return replace.plan(client, state, node, old, new, tell)

    return _run(planned, consent, cluster)


def _run(
    planned: Callable[["Client", "StorageState"], Awaitable["CommandPlan"]],
    consent: Consent,
    cluster: ClusterFlags,
) -> int:
    from elbowroom.storage.admin.storage_state import StorageState

    async def run(client: "Client") -> int:
        plan = await planned(client, await StorageState.load(client))
        return await _carry_out(plan, consent, counting=True)

    return with_client(cluster, run, "elbowroom-disks")


def _move(
    planned: Callable[["Client"], Awaitable["MovePlan"]], consent: Consent, cluster: ClusterFlags
) -> int:
    from elbowroom.cli import disks_progress

    async def run(client: "Client") -> int:
        plan = await planned(client)
        code = await _carry_out(plan, consent, counting=False)
        if consent.dry_run or not plan.moves:
            return code
        return 0 if await disks_progress.follow(client, plan.moves) else 1

    return with_client(cluster, run, "elbowroom-disks")


async def _carry_out(plan: "CommandPlan", consent: Consent, *, counting: bool) -> int:
    blockers = list(dict.fromkeys(plan.blockers))
    if blockers and not consent.dry_run:
        more = f" (--dry-run lists {len(blockers) - 1} more)" if blockers[1:] else ""
        raise Failure(blockers[0] + more)
    steps = [step.text for step in plan.steps] or ([] if blockers else [plan.if_empty])
    for line in (*steps, *plan.notes, *(f"blocked: {each}" for each in blockers)):
        print(wording.printable(line), flush=True)
    if consent.dry_run or not plan.steps:
        return 1 if blockers else 0
    consent.require(plan.summary)
    for number, step in enumerate(plan.steps, 1):
        await step.run()
        if counting:
            tell(f"done: {number} of {len(plan.steps)}")
    return 0
