"""Proposes more addresses in Calico's or Cilium's own terms. They overlap no known network."""

import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from elbowroom.cluster import wording
from elbowroom.cluster.changes import Change, patch_command
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.address_capacity import AddressCapacity
from elbowroom.ipam.model.calico import kinds as calico
from elbowroom.ipam.model.calico.pools import CalicoPools
from elbowroom.ipam.model.cilium import kinds as cilium
from elbowroom.ipam.model.cilium.config import MAX_IPV6_BITS, cidr_key, helm_key
from elbowroom.ipam.model.cilium.pools import HELM_RELEASE, CiliumPools
from elbowroom.ipam.model.free_cidrs import free_cidrs
from elbowroom.ipam.model.pod_ipam.cni_pools import CniPools, Request, Shortfall
from elbowroom.ipam.model.pod_ipam.ledger import Shortage
from elbowroom.ipam.model.pod_ipam.pool import Pool
from elbowroom.kube import yamltext
from elbowroom.kube.cidr import IPV4, Block, parse_valid
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import DEFAULT_MAX_PODS, Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.reports.doctor import network_settings, range_steps
from elbowroom.reports.plan.new_range import Remedy

# A new CIDR is as large as today's, up to this prefix length, unless more is needed.
_WIDEST_IPV4 = 16
_MOST_INSTALLED_POOLS = 25
_NEEDS_API_SERVER = (
    "# The operator adds the pool only while `kubectl get tigerastatus apiserver` is available.\n"
    "# Without Calico's API server, create a copy of today's IPPool with this name and CIDR\n"
    "# instead, and leave out its labels and annotations.\n"
)
_ENCAPSULATION = {"Always": "", "CrossSubnet": "CrossSubnet"}


@dataclass(frozen=True)
class Need:
    """What gets no addresses: some nodes like `node`, and some pods like `pod`."""

    node: Node
    nodes: int = 0
    pod: Pod | None = None
    pods: int = 0


@dataclass(frozen=True)
class _Addition:
    like: Pool
    cidr: Block
    # False if no pool selects the node today, so the new one must select more.
    same_selectors: bool

    @property
    def all_cidrs(self) -> list[str]:
        return list(map(str, (*self.like.cidrs, self.cidr)))


def remedy(snapshot: Snapshot, ipam: AddressCapacity, pools: CniPools, need: Need) -> Remedy:
    """Return the fix. `pools` is in the state in which the need arose."""
    shortfall = pools.shortfall(need.node, need.pod)
    if shortfall and (other := _without_new_addresses(pools, shortfall, need)):
        return other
    if isinstance(pools, CalicoPools) and (awaited := _entry_without_pool(snapshot, pools)):
        return Remedy(
            f"The Installation lists {awaited}, and the Tigera operator has not created its IPPool."
            " `kubectl describe tigerastatus ippools` says why.",
            [],
        )
    additions: list[_Addition] = []
    for request in _short_requests(pools, need):
        usable = request.on(need.node)
        family = [x for x in pools.pools if x.width == request.width]
        # A pool for load balancers, or one that only exempts from NAT, has no tunnel to copy.
        family.sort(key=lambda pool: not pool.has_pods)
        like = next(iter((*usable, *request.pools, *family)), None)
        if like is None:
            return Remedy(pools.refusal(Shortfall(request, (), Shortage.NO_POOL)).message, [])
        inside = network_settings.networks_of(snapshot)
        found = free_cidrs(snapshot, ipam, like.width, _prefix(pools, like, need), inside)
        if (cidr := next(found, None)) is None:
            return Remedy("No private range of that size is free: use smaller blocks, or IPv6.", [])
        additions.append(_Addition(like, cidr, bool(usable)))
        ipam = replace(ipam, known=ipam.known | {cidr})
    cidrs = [each.cidr for each in additions]
    steps = range_steps.for_new_pool(snapshot, cidrs)
    comment = f"# No known network overlaps {' or '.join(map(str, cidrs))}.\n"
    if isinstance(pools, CalicoPools):
        return _for_calico(snapshot, pools, additions, comment, steps, need)
    assert isinstance(pools, CiliumPools)
    if pools.is_multi_pool:
        fix, changes = _for_multi_pool(additions)
    else:
        fix, changes = _for_cluster_pool(pools, additions)
    return Remedy(comment + fix, steps, changes)


def _without_new_addresses(pools: CniPools, shortfall: Shortfall, need: Need) -> Remedy | None:
    """Return the fix for a shortfall that another CIDR would not end."""
    at_limit = shortfall.shortage is Shortage.BLOCK_LIMIT
    if isinstance(pools, CalicoPools) and (at_limit or pools.stalled):
        spec: Json = {"autoAllocateBlocks": True}
        if at_limit:
            most = need.node.pod_capacity or DEFAULT_MAX_PODS
            size = min(pool.block_addresses for pool in shortfall.pools)
            spec = {
                "maxBlocksPerHost": max(-(-(most + 1) // size), 2 * (pools.ledger.max_blocks or 0))
            }
        kind = pools.group.config.resource
        # Calico accepts a limit only together with strict affinity.
        strict = {"strictAffinity": True} if at_limit and pools.ledger.borrows else {}
        change = Change("patch", kind.kind, "default", {"spec": spec | strict})
        note = "# This also stops nodes from borrowing addresses.\n" if strict else ""
        return Remedy(note + patch_command(change, kind.group), [], [change])
    if isinstance(pools, CiliumPools) and pools.stalled:
        return Remedy(_restart(pools), [])
    if at_limit or shortfall.request.problem:
        return Remedy(wording.sentence(pools.advice(shortfall)), [])
    return None


def _entry_without_pool(snapshot: Snapshot, pools: CalicoPools) -> Block | None:
    """Only a release of the operator that names its entries creates a pool for each."""
    installed = (x.spec.calico_network.ip_pools for x in calico.installations(snapshot))
    listed = parse_valid(each.cidr for each in next(filter(None, installed), ()) if each.name)
    created = {cidr for pool in pools.pools for cidr in pool.cidrs}
    return next((cidr for cidr in listed if cidr not in created), None)


def _short_requests(pools: CniPools, need: Need) -> list[Request]:
    """Return the request whose pools run out first, and any that follows it."""
    of_pod, served = pools.requests_of(need.pod), pools.nodes_served(need.node, need.pod)
    if not pools.is_new(need.node):
        served = {each: served[each] for each in of_pod}
    least = min(served.values())
    return [
        each
        for each in served
        if served[each] < least + max(need.nodes, 1)
        or pools.ledger.shortage(need.node.name, each.on(need.node))
        or (each in of_pod and sum(x.unclaimed_addresses for x in each.on(need.node)) < need.pods)
    ]


def _prefix(pools: CniPools, like: Pool, need: Need) -> int:
    size, usual = like.block_addresses, pools.demand([like])
    per_node = max(
        -(-usual // size) if pools.ledger.borrows else usual, pools.first_blocks(like, need.node)
    )
    # Each node that takes some of the pods may leave a block partly used.
    blocks = need.nodes * per_node - (-need.pods // size) + min(need.pods, len(pools.nodes))
    widest = _WIDEST_IPV4 if like.width == IPV4 else like.mask - MAX_IPV6_BITS
    as_today = min(max(like.cidrs[0].prefix, widest), like.mask)
    needed = like.mask - (max(blocks, 1) - 1).bit_length()
    return max(min(as_today, needed), 0 if like.width == IPV4 else widest)


def _for_calico(
    snapshot: Snapshot,
    pools: CalicoPools,
    additions: Sequence[_Addition],
    comment: str,
    steps: list[str],
    need: Need,
) -> Remedy:
    installation = next((x for x in snapshot[calico.INSTALLATIONS] if x.name == "default"), None)
    entries = installation.spec.calico_network.ip_pools if installation else ()
    taken = {*pools.objects, *(each.name for each in entries)}
    names = (name for number in itertools.count(2) if (name := f"pool-{number}") not in taken)
    specs = {next(names): _calico_spec(pools, each) for each in additions}
    named = {pool for each in pools.requests_of(need.pod) if each.named for pool in each.pools}
    for name, each in zip(specs, additions, strict=True):
        if each.like in named:
            family = each.cidr.family.lower()
            steps.append(
                f"add {name} where {each.like.name} is asked for by name: the annotation"
                f" cni.projectcalico.org/{family}pools, or {family}_pools in the CNI configuration"
            )
    owned = installation and all(
        installation.manages(pools.objects[x.like.name]) for x in additions
    )
    # An entry of the Installation has no namespaceSelector, and the operator keeps other IPPools.
    plain = any(spec.namespace_selector for spec in specs.values())
    if owned and not plain and 0 < len(entries) <= _MOST_INSTALLED_POOLS - len(specs):
        path = "/spec/calicoNetwork/ipPools/-"
        bodies = [{"path": path, "value": _entry(name, spec)} for name, spec in specs.items()]
        changes = [Change("append", "Installation", "default", body) for body in bodies]
        group = calico.INSTALLATIONS.resource.group
        also = "# With Helm, add the entry to the value installation.calicoNetwork.ipPools.\n"
        if pools.group is calico.V1:
            also += _NEEDS_API_SERVER
        return Remedy(
            comment + also + "\n".join(patch_command(x, group) for x in changes), steps, changes
        )
    manifests = [
        pools.group.pools.resource.type_meta
        | {"metadata": {"name": name}, "spec": msgspec.to_builtins(spec)}
        for name, spec in specs.items()
    ]
    changes = [Change("create", "IPPool", x["metadata"]["name"], x) for x in manifests]
    return Remedy(
        comment + yamltext.dump_all(msgspec.json.decode(msgspec.json.encode(manifests))),
        steps,
        changes,
    )


def _calico_spec(pools: CalicoPools, addition: _Addition) -> calico.PoolSpec:
    old = pools.objects[addition.like.name].spec
    spec = msgspec.structs.replace(
        old,
        cidr=str(addition.cidr),
        block_size=addition.like.mask,
        disabled=False,
        node_selector=old.node_selector or "all()",
        allowed_uses=old.allowed_uses if addition.same_selectors or old.allows("Workload") else (),
    )
    if not addition.same_selectors:
        spec.node_selector, spec.assignment_mode = "all()", ""
    return spec


def _entry(name: str, spec: calico.PoolSpec) -> Json:
    """Return the pool as an entry of the Installation, whose defaults differ from an IPPool's."""
    modes = {"IPIP": spec.ipip_mode, "VXLAN": spec.vxlan_mode}
    entry: Json = {
        "name": name,
        "cidr": spec.cidr,
        "blockSize": spec.block_size,
        "encapsulation": next((x + _ENCAPSULATION[modes[x]] for x in spec.tunnels), "None"),
        "natOutgoing": "Enabled" if spec.nat_outgoing else "Disabled",
        "nodeSelector": spec.node_selector,
    }
    optional = {
        "allowedUses": list(spec.allowed_uses),
        "assignmentMode": spec.assignment_mode,
        "disableBGPExport": spec.disable_bgp_export,
    }
    return entry | {key: value for key, value in optional.items() if value}


def _for_multi_pool(additions: Sequence[_Addition]) -> tuple[str, list[Change]]:
    resource, specs = cilium.POOLS.resource, dict[str, Json]()
    for each in additions:
        specs.setdefault(each.like.name, {})[each.cidr.family.lower()] = {"cidrs": each.all_cidrs}
    changes = [Change("patch", resource.kind, name, {"spec": x}) for name, x in specs.items()]
    return "\n".join(map(patch_command, changes)), changes


def _for_cluster_pool(
    pools: CiliumPools, additions: Sequence[_Addition]
) -> tuple[str, list[Change]]:
    config, lists = pools.config, {each.like.width: each.all_cidrs for each in additions}
    namespace = config.metadata.namespace or "kube-system"
    values = (f"ipam.operator.{helm_key(width)}={{{','.join(x)}}}" for width, x in lists.items())
    release = config.metadata.annotations.get(HELM_RELEASE) or "cilium"
    helm = ["helm", "upgrade", release, "cilium/cilium", "-n", namespace, "--reuse-values"]
    helm += ["--version", "CURRENT_VERSION", *(x for value in values for x in ("--set", value))]
    data = {cidr_key(width): " ".join(cidrs) for width, cidrs in lists.items()}
    change = Change("patch", "ConfigMap", config.name, {"data": data}, namespace)
    lines = (
        "# Only append to the list: never change or remove an entry, or the mask size.",
        shlex.join(helm),
        f"# Without Helm: {patch_command(change)}",
        _restart(pools),
    )
    return "\n".join(lines), [change]


def _restart(pools: CiliumPools) -> str:
    namespace = shlex.quote(pools.config.metadata.namespace or "kube-system")
    return f"kubectl rollout restart deployment/cilium-operator -n {namespace}"
