"""On seeded random clusters where pods are stuck: each fix works, and the reports agree."""

import copy
import json
import random
import shlex
from collections import Counter

import msgspec

from elbowroom.api.nodegroup import GROUP_LABEL
from elbowroom.autoscaling.model import decision
from elbowroom.autoscaling.model.groups import ScaleDownCandidates
from elbowroom.kube import documents
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.plan import adding
from elbowroom.reports.status import status_report
from tests.reports.plan.planning import OUR_DISKS, disk_node, plan
from tests.reports.why.asking import ask_of, bound, claim, cluster, group, local_volume, refused
from tests.support import workloads
from tests.support.ranges import pod_range
from tests.support.snapshots import thing
from tests.support.workloads import HOST, ZONE

SEEDS = range(200)
TAINT = {"key": "role", "value": "db", "effect": "NoSchedule"}


def random_cluster(rng):
    """Return nearly full nodes, some in groups, and a PodRange that may be used up."""
    objects, blocks, names = [*copy.deepcopy(OUR_DISKS)], 0, []
    for pool in ("a", "b", "c")[: rng.randint(1, 3)]:
        labels = {"role": rng.choice(["web", "web", "batch"]), ZONE: f"zone-{pool}"}
        taints = [TAINT] * (rng.random() < 0.2)
        members = [f"{pool}{number}" for number in range(rng.randint(1, 3))]
        if grouped := rng.random() < 0.6:
            most = rng.choice([0, len(members), len(members), len(members) + 1])
            template = {"labels": labels, "taints": taints}
            objects.append(group(pool, members=members, most=most, template=template))
        for name in members:
            spec = {"taints": taints, "unschedulable": rng.random() < 0.2}
            node, storage = disk_node(name, 20, podCIDR=f"10.1.{blocks}.0/24", **spec)
            node["metadata"]["labels"] |= labels | ({GROUP_LABEL: pool} if grouped else {})
            busy = {"cpu": rng.choice("2344"), "memory": rng.choice(["1Gi", "15Gi"])}
            objects += [node, storage, bound(f"on-{name}", name, **busy)]
            blocks += 1
        names += members
    # Nodes of another role take the blocks that are left.
    size = 1 << (blocks - 1).bit_length() + (rng.random() < 0.6)
    for block in range(blocks, size) if size < 2 * blocks else ():
        other = [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]
        objects.append(workloads.node(f"cp{block}", podCIDR=f"10.1.{block}.0/24", taints=other))
    return [*objects, pod_range("r", f"10.1.0.0/{25 - size.bit_length()} by 24")], names


def random_spec(rng, nodes):
    """Return the arguments of a pod, and the objects that it refers to."""
    spec = {"cpu": rng.choice(["100m", "1", "2", "3", "6"]), "memory": rng.choice(["1Gi", "4Gi"])}
    if rng.random() < 0.5:
        spec["nodeSelector"] = {"role": rng.choice(["web", "batch", "wbe", "bacth", "gpu"])}
    if rng.random() < 0.2:
        spec |= {"labels": {"app": "web"}, "topologySpreadConstraints": workloads.spread(ZONE)}
    if rng.random() < 0.6:
        return spec, []
    gone = {"annotations": {"volume.kubernetes.io/selected-node": "gone"}}
    volumes = [
        *[local_volume("d", rng.choice(nodes), HOST)] * 3,
        local_volume("d", "gone", HOST),
        [claim("d", rng.choice(["1Gi", "30Gi"]))],
        [claim("d", storage_class="sdd")],
        [
            claim("d", storage_class="other", metadata=gone),
            thing("storage.k8s.io/v1", "StorageClass", "other", provisioner="example.test"),
        ],
        [],
    ]
    return spec | {"claims": "d"}, rng.choice(volumes)


def scenario(seed):
    rng = random.Random(seed)
    objects, nodes = random_cluster(rng)
    spec, volumes = random_spec(rng, nodes)
    return [*objects, *volumes, refused(**spec)]


def merged(target, patch):
    """Apply a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    kept = {key: value for key, value in target.items() if key not in patch}
    return kept | {key: merged(target.get(key), x) for key, x in patch.items() if x is not None}


def applied(objects, changes):
    """Apply the changes to manifests, as kubectl and an administrator would."""
    objects = copy.deepcopy(objects)
    for change in json.loads(msgspec.json.encode(changes)):
        named = [x for x in objects if x["metadata"]["name"] == change["name"]]
        if change["action"] == "create":
            objects.append(change["body"])
        elif change["action"] == "add":
            for number in range(change["body"]["count"]):
                name = f"added{len(objects)}-{number}"
                for each in named:
                    made = json.loads(json.dumps(each).replace(f'"{change["name"]}"', f'"{name}"'))
                    if made["kind"] == "Node":
                        made["spec"]["podCIDR"] = f"10.200.{len(objects)}.0/24"
                    objects.append(made)
        else:
            [target] = [each for each in named if each["kind"] == change["kind"]]
            objects[objects.index(target)] = merged(target, change["body"])
    return objects


def assert_the_text_is_the_first_change(fix, change):
    """The released `fix` key must do the same by itself, without its comments."""
    first = next(line for line in fix.splitlines() if not line.startswith("#"))
    if change.action == "create":
        manifests = fix.removeprefix("kubectl apply -f - <<'EOF'\n").partition("\nEOF\n")[0]
        assert change.body in documents.parse(manifests.encode())
    elif first.startswith("kubectl patch"):
        words = shlex.split(first)
        assert words[2:4] == [change.kind.lower(), change.name]
        assert json.loads(words[-1]) == change.body
    elif change.action == "patch":
        assert first.startswith(("kubectl scale", "kubectl uncordon"))
        assert change.name in first.split()


def test_each_fix_moves_the_wall_of_a_pod():
    fixed = Counter()
    for seed in SEEDS:
        objects, seen = scenario(seed), []
        while (found := ask_of(cluster(*objects), "p")).changes:
            assert_the_text_is_the_first_change(found.fix, found.changes[0])
            assert (found.code, found.reason) not in seen, (seed, found.fix)
            assert len(seen) < 6, (seed, seen)
            seen.append((found.code, found.reason))
            fixed[found.code] += 1
            objects = applied(objects, found.changes)
            after = ask_of(cluster(*objects), "p")
            # A fix that adds nodes is for all that the pod lacks, and only addresses may follow.
            if found.code in ("AtMaximum", "OutOfAddresses", "InsufficientCPU"):
                waits = after.wall if after.code != "NodeOnItsWay" else None
                assert waits in (None, "addresses", "volumes"), (seed, found.fix, after.reason)
                assert waits != found.wall, (seed, found.fix, after.reason)
    kinds = "AtMaximum OutOfAddresses InsufficientCPU NodeSelectorMismatch UntoleratedTaint"
    rare = [x for x in (*kinds.split(), "Unschedulable", "SelectedNodeGone") if fixed[x] < 3]
    assert rare == []


def test_each_fix_lets_more_replicas_or_nodes_fit():
    fixed = Counter()
    for seed in SEEDS[:40]:
        rng = random.Random(seed)
        objects, nodes = random_cluster(rng)
        rules = rng.choice([{}, {"topologySpreadConstraints": workloads.spread(ZONE)}])
        manifest = workloads.deployment(rng.choice([5, 16]), **rules)
        questions = {
            "replicas": lambda snapshot, manifest=manifest: plan(snapshot, manifest),
            "nodes": lambda snapshot, like=nodes[0]: adding.add_nodes(snapshot, 20, like),
        }
        for name, question in questions.items():
            before = question(cluster(*objects))
            if not before.changes or before.changes[0].action == "template":
                continue
            assert_the_text_is_the_first_change(before.fix, before.changes[0])
            after = question(cluster(*applied(objects, before.changes)))
            moved = after.count > before.count or after.wall != before.wall
            assert moved, (seed, name, before.reason, before.fix)
            fixed[name, before.wall] += 1
    walls = [(name, wall) for name in ("replicas", "nodes") for wall in ("nodes", "addresses")]
    assert [each for each in (*walls, ("replicas", "cpu")) if fixed[each] < 3] == []


def test_status_plan_doctor_why_and_the_events_agree():
    walls = Counter()
    for seed in SEEDS:
        objects = scenario(seed)
        objects[-1]["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
        snapshot = cluster(*objects)
        found = ask_of(snapshot, "p")
        stuck = found.code not in ("Fits", "NodeOnItsWay", "VolumePending")
        said = found.wall, found.reason
        [cause] = status_report.status(snapshot).waiting_pods.causes
        assert (cause.wall, cause.reason) == said, seed
        planned = plan(snapshot, objects[-1])
        assert (planned.fits is False) == stuck, (seed, found.reason, planned.summary)
        findings = diagnosis.diagnose(snapshot).findings
        about = [
            x for x in findings if x.object in ("Pod/default/p", "PersistentVolumeClaim/default/d")
        ]
        assert bool(about) == stuck, (seed, found.reason, about)
        if stuck:
            assert (planned.wall, planned.reason, planned.fix) == (*said, found.fix), seed
            walls[found.wall] += 1
        if any("scaling" in each["spec"] for each in objects if each["kind"] == "NodeGroup"):
            events = decision.decide(snapshot, ScaleDownCandidates()).blocked_pods
            assert [(why.wall, why.reason) for _, why in events] == [said] * stuck, seed
    assert walls.keys() >= {"cpu", "placement", "nodes", "addresses", "disk", "volumes"}
