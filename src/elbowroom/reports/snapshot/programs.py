"""Keeps only the container flags and variables that reports read. Any other may be a password."""

from elbowroom.cluster import components
from elbowroom.ipam.model.cni import POD_SUBNET
from elbowroom.kube import meta
from elbowroom.kube.meta import Json
from elbowroom.reports.doctor.allocators import API_SERVER_VARIABLES
from elbowroom.reports.doctor.autoscaler import PROVIDER_FLAG
from elbowroom.reports.doctor.placeholders import CUTOFF_FLAG

_ALLOCATION = ("allocate-node-cidrs", "controllers", "cluster-cidr")
FLAGS: dict[str, tuple[str, ...]] = {
    components.API_SERVER: ("service-cluster-ip-range",),
    components.CONTROLLER_MANAGER: (
        *_ALLOCATION,
        "cidr-allocator-type",
        "service-cluster-ip-range",
        "node-cidr-mask-size",
        "node-cidr-mask-size-ipv4",
        "node-cidr-mask-size-ipv6",
    ),
    components.CLOUD_CONTROLLER_MANAGER: (
        *_ALLOCATION,
        "configure-cloud-routes",
        "cloud-provider",
        "cidr-allocator-type",
    ),
    components.CLUSTER_AUTOSCALER: (CUTOFF_FLAG, PROVIDER_FLAG),
    components.PROPORTIONAL_AUTOSCALER: ("namespace", "target"),
    components.KUBE_PROXY: ("cluster-cidr", "detect-local-mode"),
    components.IP_MASQ_AGENT: ("nomasq-all-reserved-ranges",),
    components.OPERATOR: ("parts",),
}
# Flags whose presence is kept, but not their value.
_SWITCHES = {components.KUBE_PROXY: ("config",), components.OPERATOR: ("kubeconfig",)}


def scrub_container(fields: Json) -> None:
    variables = [
        {key: each[key] for key in _kept_keys(each.get("name")) if key in each}
        for each in fields.pop("env", ())
    ]
    if any(variables):
        fields["env"] = list(filter(None, variables))
    if "command" not in fields and "args" not in fields:
        return
    container = meta.convert(fields, components.ComponentContainer)
    fields.pop("args", None)
    fields.pop("command", None)
    if program := container.program:
        flags = components.parse_flags(container.words)
        fields["command"] = [
            *program.split(),
            *(f"--{name}={flags[name]}" for name in FLAGS.get(program, ()) if name in flags),
            *(f"--{name}=" for name in _SWITCHES.get(program, ()) if name in flags),
        ]


def _kept_keys(variable: object) -> tuple[str, ...]:
    if variable == POD_SUBNET:
        return ("name", "value")
    return ("name",) if variable in API_SERVER_VARIABLES else ()
