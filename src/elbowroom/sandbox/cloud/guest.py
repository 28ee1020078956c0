"""Parses the `kubeadm join` that a VM would run, from its user data or a typed command."""

import email
import shlex
from dataclasses import dataclass, field

from elbowroom.kube import yamltext
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json


@dataclass(frozen=True)
class Join:
    name: str
    endpoint: str
    token: str = field(repr=False)
    ca_hashes: list[str]
    taints: list[Json] = field(default_factory=list)
    kubelet: dict[str, str] = field(default_factory=dict)
    # The name and the minimum bytes of each volume group that is created before the join.
    volume_groups: list[tuple[str, int]] = field(default_factory=list)


def from_user_data(text: str, vm_id: str) -> Join | None:
    for part in email.message_from_bytes(text.encode()).walk():
        payload = part.get_payload(decode=True)
        if isinstance(payload, bytes) and payload.startswith(b"#cloud-config"):
            try:
                [config] = yamltext.load_all(payload.decode().replace("@INSTANCE_ID@", vm_id))
                return _from_cloud_config(config)
            except (BadInput, LookupError, TypeError, ValueError):
                continue
    return None


def from_command(line: str, host_name: str) -> Join | None:
    try:
        words = shlex.split(line)
        endpoint, *rest = words[words.index("join") + 1 :]
        flags = list(zip(rest[::2], rest[1::2], strict=True))
        hashes = [value for flag, value in flags if flag == "--discovery-token-ca-cert-hash"]
        name = dict(flags).get("--node-name", host_name.lower())
        return Join(name, endpoint, dict(flags)["--token"], hashes)
    except (KeyError, ValueError):
        return None


def _from_cloud_config(config: Json) -> Join:
    files = {each["path"]: each["content"] for each in config["write_files"]}
    _, script, path, *disks = config["runcmd"][-1]
    if "kubeadm join" not in files[script]:
        raise ValueError("it runs no join")
    [join] = yamltext.load_all(files[path])
    discovery, node = join["discovery"]["bootstrapToken"], join["nodeRegistration"]
    return Join(
        node["name"],
        discovery["apiServerEndpoint"],
        discovery["token"],
        discovery["caCertHashes"],
        node["taints"],
        {each["name"]: each["value"] for each in node["kubeletExtraArgs"]},
        list(zip(disks[::2], map(int, disks[1::2]), strict=True)),
    )
