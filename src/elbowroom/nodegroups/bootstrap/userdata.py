"""The cloud-init user data that makes a VM a node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from importlib import resources

import msgspec

from elbowroom.kube import yamltext
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import REGION_LABEL, ZONE_LABEL
from elbowroom.kube.taints import Taint
from elbowroom.nodegroups.bootstrap.discovery import JoinDiscovery

CONFIG_PATH = "/etc/elbowroom/kubeadm-join.yaml"
SCRIPT_PATH = "/etc/elbowroom/join.sh"
# The VM's id is unknown until it exists, so the script fills it in. No label can hold an @.
INSTANCE_ID = "@INSTANCE_ID@"

_SCRIPT = resources.files(__package__).joinpath("join.sh").read_text()
# Our lists go after the user's, so that their commands run before the join.
_MERGE = "list(append)+dict(no_replace,recurse_list)+str()"
_KUBELET_NAMESPACES = (".kubelet.kubernetes.io", ".node.kubernetes.io")
_KUBELET_LABELS = (ZONE_LABEL, REGION_LABEL)


@dataclass(frozen=True)
class BootstrapConfig:
    """The settings that all new nodes of a group share."""

    discovery: JoinDiscovery
    provider_id_prefix: str
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Taint] = ()
    max_pods: int | None = None
    # The name and the size in bytes of each, in the order of the data disks.
    volume_groups: Sequence[tuple[str, int]] = ()
    extra: str = field(default="", repr=False)


def user_data(boot: BootstrapConfig, name: str, token: str) -> str:
    ours = cloud_config(boot, name, token)
    if not boot.extra.strip():
        return ours
    message = MIMEMultipart()
    # As text/plain, cloud-init tells a script from a cloud-config by its first line.
    message.attach(MIMEText(boot.extra.lstrip("\ufeff \t\r\n"), "plain", "utf-8"))
    part = MIMEText(ours, "cloud-config", "utf-8")
    part["Merge-Type"] = _MERGE
    message.attach(part)
    return message.as_string()


def cloud_config(boot: BootstrapConfig, name: str, token: str) -> str:
    """Render the cloud-config. A user's text stays in YAML values, which no shell expands."""
    config = yamltext.dump_all([join_configuration(boot, name, token)])
    disks = [str(word) for group in boot.volume_groups for word in group]
    document = {
        "write_files": [
            {"path": CONFIG_PATH, "permissions": "0600", "content": config},
            {"path": SCRIPT_PATH, "permissions": "0700", "content": _SCRIPT},
        ],
        "runcmd": [["sh", SCRIPT_PATH, CONFIG_PATH, *disks]],
    }
    return "#cloud-config\n" + yamltext.dump_all([document])


def join_configuration(boot: BootstrapConfig, name: str, token: str) -> Json:
    labels = ",".join(f"{key}={boot.labels[key]}" for key in filter(kubelet_may_set, boot.labels))
    arguments = {
        "provider-id": boot.provider_id_prefix + INSTANCE_ID,
        "node-labels": labels,
        "max-pods": str(boot.max_pods or ""),
    }
    return {
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "JoinConfiguration",
        "discovery": {
            "bootstrapToken": {
                "apiServerEndpoint": boot.discovery.endpoint,
                "token": token,
                "caCertHashes": list(boot.discovery.ca_hashes),
            }
        },
        "nodeRegistration": {
            "name": name,
            "taints": msgspec.to_builtins(list(boot.taints)),
            "kubeletExtraArgs": [{"name": k, "value": v} for k, v in arguments.items() if v],
        },
    }


def kubelet_may_set(key: str) -> bool:
    """Whether a kubelet may set this label. Given any other, it refuses to start."""
    namespace = "." + key.rpartition("/")[0]
    reserved = namespace.endswith((".kubernetes.io", ".k8s.io"))
    return not reserved or namespace.endswith(_KUBELET_NAMESPACES) or key in _KUBELET_LABELS
