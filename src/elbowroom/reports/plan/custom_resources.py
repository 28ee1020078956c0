"""Tells whether a custom resource asks for pods or storage, which only its operator could plan."""

import re
from collections.abc import Iterator

from elbowroom.cluster.components import dig
from elbowroom.kube.manifests import Manifest
from elbowroom.kube.meta import Json

_INSTALLS = "installs objects that are not in the file"
_RUNS = "runs pods"
# These need capacity even when no field says so. By API group, then kind.
_ALWAYS = {
    "argoproj.io": {
        **dict.fromkeys(("Application", "ApplicationSet"), _INSTALLS),
        **dict.fromkeys(("ArgoCD", "CronWorkflow", "Experiment", "Workflow"), _RUNS),
    },
    "autoscaling.k8s.io": {"VerticalPodAutoscaler": "changes the requests of pods"},
    "fleet.cattle.io": dict.fromkeys(("Bundle", "GitRepo"), _INSTALLS),
    "helm.cattle.io": {"HelmChart": _INSTALLS},
    "helm.crossplane.io": {"Release": _INSTALLS},
    "helm.fluxcd.io": {"HelmRelease": _INSTALLS},
    "helm.toolkit.fluxcd.io": {"HelmRelease": _INSTALLS},
    "install.istio.io": {"IstioOperator": _INSTALLS},
    "kappctrl.k14s.io": {"App": _INSTALLS},
    "keda.sh": {"ScaledJob": _RUNS, "ScaledObject": "changes the replicas of a workload"},
    "kustomize.config.k8s.io": dict.fromkeys(("Component", "Kustomization"), _INSTALLS),
    "kustomize.toolkit.fluxcd.io": {"Kustomization": _INSTALLS},
    "kubevirt.io": dict.fromkeys(("VirtualMachine", "VirtualMachineInstance"), _RUNS),
    "grafana.integreatly.org": {"Grafana": _RUNS},
    "jaegertracing.io": {"Jaeger": _RUNS},
    "k8s.keycloak.org": {"Keycloak": _RUNS},
    "operator.victoriametrics.com": dict.fromkeys(
        ("VMAgent", "VMAlert", "VMAlertmanager", "VMAuth", "VMCluster", "VMSingle"), _RUNS
    ),
    "postgresql.cnpg.io": {"Pooler": _RUNS},
    "flagger.app": {"Canary": "runs a second copy of a workload"},
    "monitoring.coreos.com": dict.fromkeys(
        ("Alertmanager", "Prometheus", "PrometheusAgent", "ThanosRuler"), _RUNS
    ),
    "opentelemetry.io": {"OpenTelemetryCollector": _RUNS},
    "operators.coreos.com": {"Subscription": _INSTALLS},
    "rabbitmq.com": {"RabbitmqCluster": _RUNS},
    "tekton.dev": dict.fromkeys(("PipelineRun", "TaskRun"), _RUNS),
}
# Their fields only look like requests: a policy's patterns, a key's size, a topic's replicas.
_NEVER_GROUPS = (
    *("cert-manager.io", "external-secrets.io", "gatekeeper.sh", "kyverno.io"),
    # Routing rules, with counts of retries and sizes of requests.
    *("configuration.konghq.com", "k8s.nginx.org", "networking.istio.io", "security.istio.io"),
)
_NEVER_KINDS = ("BackendTrafficPolicy", "HTTPProxy", "KafkaTopic", "Middleware", "SealedSecret")
# Their `count` is of measurements, but a measurement may be a Job.
_ANALYSES = ("AnalysisTemplate", "ClusterAnalysisTemplate")

_COUNT = re.compile(
    r".*(replicas|replicacount|instances)|(node|worker)?count|(cluster)?size|parallelism"
    r"|brokers|masters|members|nodes|servers|shards|workers"
)
_AMOUNT = re.compile(r"v?cpus?|cores|memory|.*storage|.*/gpu")
_STORAGE = re.compile(
    r".*storage(size|class|classname)?|persistence|volume(claimtemplates?|size)|.*claimspec"
)
_PODS = ("containers", "podtemplate", "image", "imagename")
_BYTES = re.compile(r"[0-9.]+[KMGTP]i?B?")
_IN_MEMORY = re.compile(r"batch|body|buffer|chunk|header|message|packet")
_MAX_DEPTH = 32


def demand(manifest: Manifest, fields: Json) -> str | None:
    """Say what the object does that needs capacity, or return None if it asks for none."""
    group = manifest.group
    is_advice = dig(fields, "spec", "updatePolicy", "updateMode") == "Off"
    if manifest.kind == "VerticalPodAutoscaler" and is_advice:
        return None
    if known := _ALWAYS.get(group, {}).get(manifest.kind):
        return known
    if group.endswith(_NEVER_GROUPS) or manifest.kind in _NEVER_KINDS:
        return None
    body = {name: x for name, x in fields.items() if name not in ("metadata", "status")}
    found = dict(reversed(list(_demands(body, "", _MAX_DEPTH))))
    if manifest.kind in _ANALYSES:
        found.pop("replicas", None)
    parts = [f"{what} ({path})" for what, path in sorted(found.items())]
    return f"asks for {', '.join(parts)}" if parts else None


def _demands(value: object, path: str, depth: int) -> Iterator[tuple[str, str]]:
    """Yield what each field asks for, with its path."""
    if isinstance(value, list) and depth:
        for index, item in enumerate(value):
            yield from _demands(item, f"{path}[{index}]", depth - 1)
    elif isinstance(value, dict) and depth:
        for name, item in value.items():
            inner = f"{path}.{name}".lstrip(".")
            if what := _asks_for(name.lower(), item):
                yield what, inner
            elif not name.lower().endswith(("labels", "annotations", "selector")):
                yield from _demands(item, inner, depth - 1)


def _asks_for(name: str, value: object) -> str | None:
    if not value or isinstance(value, bool):
        return None
    text = "" if isinstance(value, dict | list) else str(value)
    if _COUNT.fullmatch(name) and text.isdecimal():
        return "replicas"
    is_size = name.endswith(("size", "capacity")) and not _IN_MEMORY.search(name)
    if _STORAGE.fullmatch(name) or (is_size and _BYTES.fullmatch(text)):
        return "storage"
    if _AMOUNT.fullmatch(name) and text[:1].isdecimal():
        return "resources"
    return "pods" if name in _PODS else None
