"""The themes of RandomCluster in which something beside the workload decides what its pods get."""

from tests.support import workloads as made
from tests.support.snapshots import thing

# The scheduler is told to ignore these.
EXTENDER_RESOURCES = ("topolvm.io/capacity", "example.test/marker")


class ReleaseThemes:
    def _extender(self):
        """TopoLVM's marker, one that a trusted pod shows, and a GPU that only a tenant's shows."""
        resource = (*EXTENDER_RESOURCES, "example.test/gpu")[self._variant]
        self._request("1500m", "1Gi")
        self._template["containers"][0]["resources"]["limits"][resource] = 1
        if self._variant:
            self._run(self.nodes[0], cpu="10m")
            self.pods[-1]["spec"]["containers"][0]["resources"]["limits"] = {resource: 1}
        if self._variant == 1:
            self.pods[-1]["metadata"]["namespace"] = "kube-system"

    def _planned_daemonset(self):
        template = made.pod_spec("1100m", "1Gi", nodeSelector=dict(self._template["nodeSelector"]))
        if self._variant:
            template["nodeSelector"][made.ZONE] = "abc"[self._variant]
        self.planned.append(made.workload("DaemonSet", f"{self.name}/agent", None, template))

    def _quota(self):
        """The pods that run already use some of it."""
        self._request("300m", "200Mi")
        self._run(self.nodes[0], cpu="50m", memory="50Mi")
        self.pods[-1]["spec"]["containers"][0]["resources"]["limits"] = {"memory": "300Mi"}
        hard = [{"requests.cpu": "3"}, {"limits.memory": "1Gi"}, {"pods": len(self.pods) + 3}]
        spec = {"hard": hard[self._variant]}
        quota = thing("v1", "ResourceQuota", f"{self.name}/team", spec=spec)
        (self.planned if self._variant else self.objects).append(quota)

    def _limit_range(self):
        """The first two refuse every pod. The last gives the pods their requests."""
        self._template["containers"][0]["resources"] = {"requests": {"memory": "1Gi"}}
        limits = [
            {"type": "Container", "max": {"memory": "512Mi"}},
            {"type": "Pod", "min": {"memory": "2Gi"}},
            {"type": "Container", "max": {"cpu": "1500m"}},
        ]
        spec = {"limits": [limits[self._variant]]}
        self.planned.append(thing("v1", "LimitRange", f"{self.name}/bounds", spec=spec))

    def _runtime_class(self):
        self._template["runtimeClassName"] = self.name
        fields = {"handler": "kata", "overhead": {"podFixed": {"cpu": "900m"}}}
        if self._variant:
            self.nodes[1]["spec"]["taints"] = [{"key": "kata", "effect": "NoSchedule"}]
            tolerations = [{"key": "kata", "operator": "Exists"}]
            fields["scheduling"] = {"nodeSelector": {made.ZONE: "b"}, "tolerations": tolerations}
        runtime = thing("node.k8s.io/v1", "RuntimeClass", self.name, **fields)
        (self.planned if self._variant == 2 else self.objects).append(runtime)

    def _hpa(self):
        """`release` makes the HPA, whose minimum stands in for the replicas."""
        self._request("1500m", "1Gi")
