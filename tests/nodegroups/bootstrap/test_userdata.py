import email
import shutil
import subprocess

import pytest

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.kube import meta, yamltext
from elbowroom.kube.taints import Taint
from elbowroom.nodegroups.bootstrap import discovery, userdata
from elbowroom.nodegroups.model import template
from tests.support.fleet import manifest

TOKEN = "123456.1234567890123456"
FOUND = discovery.JoinDiscovery("127.0.0.1:6443", ("sha256:" + "ab" * 32,))
# Valid, and easy to mistake for something else.
TRICKY = ["no", "null", "0123", "1e3", "1_000", "0x1F", "1.10", ""]
# Refused before a deploy; they must stay text all the same.
HOSTILE = ["{{ 7*7 }}", "$(reboot)`id`", "a\nruncmd: [reboot]", "'\"\\", "é\u2028雪", "- &a *b #"]


def boot_with(texts, **more):
    labels = {f"k{n}": text for n, text in enumerate(texts)} | {"node-role.kubernetes.io/a": ""}
    taints = [Taint(f"t{n}", "NoSchedule", text) for n, text in enumerate(texts)]
    return userdata.BootstrapConfig(
        FOUND, "cloudstack:///", labels, taints, 30, [("no", 2**30)], **more
    )


def join_file(text):
    [config] = yamltext.load_all(text)
    assert list(config) == ["write_files", "runcmd"] and len(config["runcmd"]) == 1
    return config["write_files"][0]["content"]


def group_with(name="w", **node_template):
    return meta.convert(manifest(name, spec={"nodeTemplate": node_template}), NodeGroup)


CASES = pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("w-b2c3d4", []),
        ("no", TRICKY),
        (template.name_prefix(group_with("0." + "x" * 61)) + "b2c3d4", HOSTILE),
    ],
)


@CASES
def test_kubeadm_accepts_it_and_text_stays_text(kube_bin, tmp_path, name, texts):
    text = join_file(userdata.user_data(boot_with(texts), name, TOKEN))
    node = yamltext.load_all(text)[0]["nodeRegistration"]
    assert node["name"] == name and len(name) <= 63
    assert [taint.get("value", "") for taint in node["taints"]] == texts
    file = tmp_path / "join.yaml"

    def validate(content):
        file.write_text(content)
        command = [kube_bin / "kubeadm", "config", "validate", "--config", file]
        return subprocess.run(command, capture_output=True, text=True)

    result = validate(text.replace(userdata.INSTANCE_ID, "an-id"))
    assert result.returncode == 0, result.stderr
    assert validate(text.replace("caCertHashes", "caHashes")).returncode != 0


@pytest.mark.root
@CASES
def test_cloud_init_accepts_it(tmp_path, name, texts):
    file = tmp_path / "user-data"

    def validate(content):
        file.write_text(content)
        command = ["cloud-init", "schema", "--config-file", file]
        return subprocess.run(command, capture_output=True, text=True)

    text = userdata.user_data(boot_with(texts), name, TOKEN)
    result = validate(text)
    assert result.returncode == 0, result.stdout + result.stderr
    assert validate(text.replace("permissions", "permission")).returncode != 0


def test_the_users_data_travels_whole_in_a_part_of_its_own():
    extra = "#!/bin/sh\necho '--===============é'\n"
    boot = boot_with([], extra=extra)
    theirs, ours = email.message_from_string(userdata.user_data(boot, "n", TOKEN)).get_payload()
    assert theirs.get_payload(decode=True).decode() == extra
    assert ours.get_payload(decode=True).decode() == userdata.cloud_config(boot, "n", TOKEN)
    assert "list(append)" in ours["Merge-Type"]


@pytest.mark.parametrize("text", [*HOSTILE, "a,b=c"])
def test_a_hostile_label_or_taint_is_refused_by_name(text):
    group = group_with(labels={"a": text}, taints=[{"key": text, "effect": "NoSchedule"}])
    fields = [problem.split(":")[0] for problem in template.spec_problems(group)]
    assert fields == ["spec.nodeTemplate.labels", "spec.nodeTemplate.taints[0]"]


def test_a_kubelet_gets_only_the_labels_that_it_may_set():
    allowed = [
        "a",
        "example.org/a",
        "node.kubernetes.io/a",
        "topology.kubernetes.io/zone",
        "xk8s.io/a",
    ]
    refused = ["node-role.kubernetes.io/a", "kubernetes.io/role", "a.k8s.io/b"]
    assert list(filter(userdata.kubelet_may_set, allowed + refused)) == allowed


# Stand-ins for every program that would touch the machine. Of the disks only vdf and vdg are free.
STAND_INS = {
    "lsblk": """case "$*" in
        --nodeps*) printf '/dev/%s\\n' 'vdg 90 disk 0' 'sr0 90 rom 1' 'vda 90 disk 0' \\
            'vdb 90 disk 0' 'vdc 9 disk 0' 'vdd 90 disk 0' 'vde 90 disk 0' 'vdf 90 disk 0' ;;
        *vda) printf 'disk \\npart /\\n' ;;
        *vdd) echo 'disk /mnt' ;;
        *) echo 'disk ' ;;
    esac""",
    "wipefs": 'case $2 in *vdb) echo ext4 ;; *vde) exit 1 ;; *) grep "$2" "$LOG" || true ;; esac',
    "vgs": "exit 5",
    "vgcreate": 'echo "vgcreate $*" >> "$LOG"',
    "cloud-init": "echo 12-ab",
    "kubeadm": 'echo "kubeadm $1 $(cat "$3")" >> "$LOG"',
}


@pytest.mark.parametrize(
    ("groups", "code", "last"),
    [("a 50 b 50", 0, ["kubeadm join id=12-ab"]), ("a 50 b 50 c 50", 1, [])],
)
def test_the_script_takes_only_empty_disks_and_joins_only_with_all(tmp_path, groups, code, last):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o700)
    for name in ("sort", "sed", "rm", "grep", "cat"):
        (tmp_path / name).symlink_to(shutil.which(name))
    [config] = yamltext.load_all(userdata.cloud_config(boot_with([]), "n", TOKEN))
    script, join, log = tmp_path / "join.sh", tmp_path / "join.yaml", tmp_path / "log"
    script.write_text(config["write_files"][1]["content"])
    join.write_text(f"id={userdata.INSTANCE_ID}")
    log.touch()
    env = {"PATH": str(tmp_path), "LOG": str(log)}
    assert subprocess.run(["/bin/sh", script, join, *groups.split()], env=env).returncode == code
    assert log.read_text().splitlines() == ["vgcreate a /dev/vdf", "vgcreate b /dev/vdg", *last]
    assert join.exists() == bool(code)
