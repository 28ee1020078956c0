"""Seeded random clusters, each with a workload that does not quite fit.

They share one control plane. Each has its own namespace, and its own nodes, which its pods select.
"""

import random

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.sandbox.machines.registration import Machine, node_manifest
from tests.scheduling.random_releases import ReleaseThemes
from tests.scheduling.random_volumes import VolumeThemes
from tests.support import disks, fleet, ranges
from tests.support import workloads as made
from tests.support.snapshots import thing
from tests.support.workloads import HOST, ZONE

OWN = "example.test/cluster"
PRIORITIES = [
    thing("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
    for name, value in (("spare", -1), ("daemons", 1000))
]
THEMES = (
    *("cpu", "memory", "pods", "small blocks", "claims", "ready volumes", "maximum", "no block"),
    *("selector", "node affinity", "pod affinity", "anti-affinity", "taints", "spread"),
    *("host port", "DaemonSets", "placeholders", "volumes at once", "attach limit", "extender"),
    *("planned DaemonSet", "quota", "limit range", "runtime class", "HPA"),
)
# The API server refuses the pods that are too many, so the scheduler never sees them.
_ADMISSION = ("quota", "limit range")
_GROWING = ("maximum", "no block")


class RandomCluster(VolumeThemes, ReleaseThemes):
    """Its theme is always there. The other constraints that go with that one are drawn by lot."""

    def __init__(self, seed):
        self.name, self.theme = f"c{seed}", THEMES[seed % len(THEMES)]
        self._seed, self._random = seed, random.Random(seed)
        self._variant = seed // len(THEMES) % 3
        self.nodes, self.objects, self.pods = [], [], []
        # These are in the planned file with the workload, and so not in the cluster before.
        self.planned = []
        self._template = made.pod_spec(
            f"{self._random.choice([700, 900, 1100])}m",
            f"{self._random.choice([1, 2])}Gi",
            nodeSelector={OWN: self.name},
        )
        self._templates = []
        self._add_nodes()
        extras = ("selector", "node affinity", "taints", "DaemonSets", "placeholders")
        alone = self.theme in (
            *_GROWING,
            "small blocks",
            *THEMES[THEMES.index("volumes at once") :],
        )
        drawn = [each for each in extras if not alone and self._random.random() < 0.25]
        for feature in dict.fromkeys((self.theme, *drawn)):
            getattr(self, "_" + feature.replace(" ", "_").replace("-", "_").lower())()

    def release(self, replicas):
        """The workload comes first."""
        if self.theme != "HPA":
            return [self._workload(replicas)]
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
        spec = {"scaleTargetRef": target, "minReplicas": replicas, "maxReplicas": replicas + 5}
        hpa = thing("autoscaling/v2", "HorizontalPodAutoscaler", f"{self.name}/web", spec=spec)
        return [self._workload(None), hpa]

    def _workload(self, replicas):
        key = f"{self.name}/web"
        if self._templates:
            policy = {"podManagementPolicy": "Parallel", "volumeClaimTemplates": self._templates}
            return made.workload("StatefulSet", key, replicas, self._template, **policy)
        # A Job is slow to replace a pod that a new node's DaemonSet has preempted.
        deployed = self.theme in (*_GROWING, *_ADMISSION, "HPA")
        kind = "Job" if self._seed % 2 and not deployed else "Deployment"
        return made.workload(kind, key, replicas, self._template)

    def _add_nodes(self):
        pick = self._random.choice
        for index in range(1 if self.theme in _GROWING else self._random.randint(3, 5)):
            labels = {OWN: self.name, ZONE: "abc"[index % 3], "tier": str(index)}
            pods = self._random.randint(3, 5) if self.theme == "pods" else 110
            groups = (
                {"ssd": self._random.randint(8, 20) * disks.GIB} if self.theme == "claims" else {}
            )
            machine = Machine(pick("234"), f"{pick([6, 8, 12])}Gi", pods, labels, groups)
            node = node_manifest(1000 + self._seed * 10 + index, machine)
            mask = 29 if self.theme == "small blocks" else 24
            node |= {"apiVersion": "v1", "kind": "Node"}
            self.nodes.append(
                node | {"spec": {"podCIDR": f"10.{128 + index}.{self._seed}.0/{mask}"}}
            )
            for _ in range(self._random.randint(0, 2)):
                self._run(node, cpu=f"{pick([50, 150, 300])}m", memory=f"{pick([100, 700])}Mi")

    def _run(self, node, labels=None, **spec):
        key = f"{self.name}/other-{len(self.pods)}"
        self.pods.append(made.pod(key, node["metadata"]["name"], labels, **spec))

    def _request(self, cpu, memory):
        self._template["containers"][0]["resources"] = {"limits": {"cpu": cpu, "memory": memory}}

    def _rule(self, rule):
        self._template.setdefault("affinity", {}).update(rule)

    def _cpu(self):
        init = made.pod_spec(f"{self._random.choice([500, 1300])}m")["containers"][0]
        self._template["initContainers"] = [init | {"name": "init"}]

    def _memory(self):
        self._request("50m", f"{self._random.randint(2000, 3500)}Mi")

    def _pods(self):
        self._request("10m", "10Mi")

    def _small_blocks(self):
        # Slots for a few more pods than addresses, so that the scheduler fills every block.
        self._request("10m", "10Mi")
        for node in self.nodes:
            node["status"]["capacity"]["pods"] = str(self._random.randint(6, 7))

    def _maximum(self, most=None, mask=21):
        self._request(f"{self._random.choice([900, 1300])}m", "1Gi")
        spec = {
            "scaling": {"max": most or self._random.randint(1, 2)},
            "nodeTemplate": {"labels": {OWN: self.name}},
        }
        group = fleet.manifest(self.name, 0, spec)
        cut = f"10.{self._seed + 1}.0.0/{mask} by 24"
        self.objects.append(ranges.pod_range(self.name, cut, labels={OWN: self.name}))
        self.objects.append(ranges.manifest(NODE_GROUPS, self.name, spec=group["spec"]))
        self._daemonsets()

    def _no_block(self):
        self._maximum(most=10, mask=self._random.choice([23, 24]))

    def _selector(self):
        for node in self.nodes[:2] + self.nodes[3:]:
            node["metadata"]["labels"]["disk"] = "fast"
        self._template["nodeSelector"]["disk"] = "fast"

    def _node_affinity(self):
        tests = [("tier", "NotIn", ["0"]), ("tier", "Gt", ["0"]), (ZONE, "In", ["b", "c"])]
        key, operator, values = self._random.choice(tests)
        terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        self._rule({"nodeAffinity": required})

    def _pod_affinity(self):
        self._run(self.nodes[1], {"app": "cache"}, cpu="10m")
        self._rule(made.pod_rule("podAffinity", "cache", self._random.choice([HOST, ZONE])))

    def _anti_affinity(self):
        self._request("100m", "100Mi")
        self._rule(made.pod_rule("podAntiAffinity", "web", self._random.choice([HOST, ZONE])))
        self._run(self.nodes[0], cpu="10m", affinity=made.pod_rule("podAntiAffinity", "web", HOST))

    def _taints(self):
        effects = ("NoSchedule", "PreferNoSchedule", "NoSchedule")
        for node, key, effect in zip(self.nodes, "xyz", effects, strict=False):
            node["spec"]["taints"] = [{"key": key, "effect": effect}]
        self._template["tolerations"] = [{"key": "z", "operator": "Exists"}]

    def _spread(self):
        self._request("400m", "100Mi")
        self.nodes[2]["status"]["capacity"]["cpu"] = "1"
        key, skew = self._random.choice([HOST, ZONE]), self._random.randint(1, 2)
        policies = ("nodeAffinityPolicy", "nodeTaintsPolicy")
        self._template["topologySpreadConstraints"] = made.spread(
            key, skew=skew, **dict.fromkeys(policies[: self._random.randint(1, 2)], "Honor")
        )

    def _host_port(self):
        self._request("300m", "100Mi")
        ports = [{"containerPort": 80, "hostPort": 8080}]
        self._template["containers"][0]["ports"] = ports
        self._run(self.nodes[0], cpu="10m", ports=ports)

    def _daemonsets(self):
        template = made.pod_spec("900m", "1Gi", nodeSelector={OWN: self.name})
        # Otherwise the pods that wait may fill a new node first.
        template["priorityClassName"] = "daemons"
        self.objects.append(made.workload("DaemonSet", f"{self.name}/logs", None, template))

    def _placeholders(self):
        for node in self.nodes[1:]:
            if (
                int(node["status"]["capacity"]["pods"]) > 5
                and node["status"]["capacity"]["cpu"] != "1"
            ):
                spec = {
                    "cpu": "450m",
                    "priorityClassName": "spare",
                    "terminationGracePeriodSeconds": 0,
                }
                for _ in range(2):
                    self._run(node, image="registry.k8s.io/pause:3.10", **spec)
