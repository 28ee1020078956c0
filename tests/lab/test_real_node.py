"""The chart and the Dockerfile's image, under a real kubelet, on real LVM.

The agent and the pod run in an emulated guest. The operator runs on a node of the lab.
"""

import json

import pytest

from tests.lab import dockerfile
from tests.lab.lab import address_of, running
from tests.lab.vm_node import NAME, PATIENCE, VmNode, slowly
from tests.support import chart, disks

LIFETIME = 3600
pytestmark = [pytest.mark.node, pytest.mark.timeout(LIFETIME)]

SYSTEM = "-n=kube-system"
IMAGE = "localhost/elbowroom"
AGENT = (SYSTEM, "-l", "app.kubernetes.io/component=agent")
SETTINGS = [
    *chart.enabling("disks"),
    # The lab's other node shares this machine's /dev, so it gets no agent.
    rf"agent.nodeSelector.kubernetes\.io/hostname={NAME}",
    r"operator.nodeSelector.kubernetes\.io/hostname=node1",
    "operator.replicas=1",
    f"operator.extraArgs={{--agent-timeout-seconds={PATIENCE}}}",
]
# Each is the name of a pool, its volume group, a class, a claim and a folder in the pod.
CLAIMS = ("thick", "thin")
# Any failed write ends the container. A checksum is printed only once its file is on the disk.
WRITER = """set -o pipefail
while :; do
    read -r name </proc/sys/kernel/random/uuid
    sum=$(head -c 16384 /dev/urandom | tee /thick/$name /thin/$name | sha256sum)
    sync /thick/$name /thick /thin/$name /thin
    echo "${sum%% *} $name"
    sleep 2
done"""


class Story:
    def __init__(self, node):
        self.node, self.lab = node, node.lab
        self.checksums = {}
        self.resets = 0

    async def wait(self, condition, *objects):
        await self.lab.kubectl("wait", f"--for={condition}", *objects, f"--timeout={PATIENCE}s")

    async def deploy(self, *settings):
        command = ("upgrade", "--install", "elbowroom", chart.CHART, SYSTEM)
        await self.lab.helm(*command, *chart.setting([*SETTINGS, *settings]))
        for workload in ("deployment/elbowroom", "daemonset/elbowroom-agent"):
            await self.lab.kubectl("rollout", "status", workload, SYSTEM, f"--timeout={PATIENCE}s")

    async def container(self, *selector):
        [pod] = (await self.lab.get("pods", *selector))["items"]
        return pod["status"]["containerStatuses"][0]

    async def until_restarted(self, before, *selector):
        async def ready_again():
            now = await self.container(*selector)
            return now["ready"] and now["containerID"] != before["containerID"] and now

        assert (await slowly(ready_again))["restartCount"] == before["restartCount"] + 1

    async def add_pool(self, name, path, **spec):
        group = {"name": name, "nodeSelector": {}, "devices": {"paths": [path]}}
        await self.lab.apply(disks.pool(name, "", volumeGroups=[group], **spec))

    async def grow(self, claim, mebibytes):
        async def size():
            return int((await self.lab.sh("writer", f"df -Pm /{claim} | tail -1")).split()[1])

        before = await size()
        await self.lab.kubectl(
            "patch", "pvc", claim, "-p", json.dumps(disks.request(f"{mebibytes}Mi"))
        )
        await self.wait(f"jsonpath={{.status.capacity.storage}}={mebibytes}Mi", f"pvc/{claim}")
        assert before + 50 < await size() <= mebibytes

    async def note_checksums(self):
        """Those that are new since the last call."""
        lines = (await self.lab.kubectl("logs", "writer")).splitlines()
        printed = {name: checksum for checksum, name in map(str.split, lines)}
        new = printed.keys() - self.checksums.keys()
        self.checksums |= printed
        return new

    async def check_writer(self):
        """It still writes, no write has failed, and the disks hold all that it ever wrote."""
        await self.note_checksums()
        await slowly(self.note_checksums, "another write")
        assert (await self.container("-l=app=writer"))["restartCount"] == self.resets
        await self.node.sh("echo 1 >/proc/sys/vm/drop_caches")
        expected = [f"{it}  /{x}/{name}\n" for name, it in self.checksums.items() for x in CLAIMS]
        check = ("exec", "-i", "writer", "--", "sha256sum", "-c")
        checked = await self.lab.kubectl(*check, stdin="".join(expected))
        assert checked.count(": OK") == len(expected)


@pytest.fixture
async def story(kube_bin):
    async with running(kube_bin, nodes=1, blank=0, seconds=LIFETIME) as lab:
        archives = await dockerfile.build(lab.folder, f"{IMAGE}:first", f"{IMAGE}:second")
        for archive in archives:
            await lab.on_node(1, "ctr", "-n=k8s.io", "images", "import", archive)
        node = VmNode(lab)
        await node.start(*archives)
        try:
            yield Story(node)
        finally:
            await node.report()


async def test_from_install_to_reboot(story):
    for step in (
        the_chart_installs,
        a_pod_that_is_not_root_writes,
        a_volume_grows_under_it,
        the_agent_is_killed,
        the_agent_is_upgraded,
        the_node_is_reset,
        the_volumes_go_with_their_claims,
    ):
        print(step.__name__)
        await step(story)


async def the_chart_installs(story):
    assert await story.node.sh("stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
    await story.lab.kubectl("patch", "node", "node1", "-p", '{"spec":{"podCIDR":"10.10.1.0/24"}}')
    # The guest runs no kube-proxy.
    await story.lab.outside("ip", "route", "add", "10.96.0.0/16", "via", address_of(1))
    await story.wait("condition=Ready", "node/node1", f"node/{NAME}")
    for unit in ("systemd-udevd.service", "lvm2-lvmpolld.socket"):
        await story.node.sh(f"systemctl is-active {unit}")
    await story.deploy("image.tag=first")


async def a_pod_that_is_not_root_writes(story):
    await story.add_pool("thick", "/dev/vda")
    await story.add_pool("thin", "/dev/vdb", thin={"pool": "pool"})
    user = {"runAsNonRoot": True, "runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 1000}
    pod = disks.pod("writer", *CLAIMS, securityContext=user)
    pod["metadata"]["labels"] = {"app": "writer"}
    # A slow reboot must not evict it.
    pod["spec"]["tolerations"] = [{"operator": "Exists", "effect": "NoExecute"}]
    pod["spec"]["containers"][0] |= {
        "image": "lab/busybox:1",
        "command": ["sh", "-ec", WRITER],
        "volumeMounts": [{"name": f"v{i}", "mountPath": f"/{x}"} for i, x in enumerate(CLAIMS)],
    }
    await story.lab.apply(
        disks.storage_class("thick", "thick"),
        disks.storage_class("thin", "thin", fs_type="xfs"),
        disks.claim("thick", "100Mi", "thick"),
        disks.claim("thin", "300Mi", "thin"),
        pod,
    )
    await story.wait("condition=Ready", "pod/writer")
    seen = await story.lab.sh("writer", "id -u; cat /proc/mounts")
    assert seen.startswith("1000\n")
    assert " /thick ext4 " in seen
    assert " /thin xfs " in seen
    await story.check_writer()


async def a_volume_grows_under_it(story):
    await story.grow("thick", 200)
    await story.check_writer()


async def the_agent_is_killed(story):
    before = await story.container(*AGENT)
    identity = before["containerID"].removeprefix("containerd://")
    await story.node.sh(f"kill -9 $(cat /run/containerd/*/k8s.io/{identity}/init.pid)")
    await story.until_restarted(before, *AGENT)
    assert (await story.container(*AGENT))["lastState"]["terminated"]["exitCode"] == 137
    await story.grow("thin", 400)
    await story.check_writer()


async def the_agent_is_upgraded(story):
    await story.deploy("image.tag=second")
    [pod] = (await story.lab.get("pods", *AGENT))["items"]
    assert pod["spec"]["containers"][0]["image"] == f"{IMAGE}:second"
    await story.grow("thick", 300)
    await story.check_writer()


async def the_node_is_reset(story):
    agent, writer = await story.container(*AGENT), await story.container("-l=app=writer")
    await story.note_checksums()
    await story.node.reset()
    story.resets += 1
    await story.until_restarted(agent, *AGENT)
    await story.until_restarted(writer, "-l=app=writer")
    # Now the host has activated the volumes, so its udev owns their links in /dev.
    await story.grow("thin", 500)
    await story.grow("thick", 400)
    await story.check_writer()


async def the_volumes_go_with_their_claims(story):
    logs = await story.lab.kubectl(
        "logs", SYSTEM, "-l=app.kubernetes.io/name=elbowroom", "--tail=-1"
    )
    assert not [x for x in logs.splitlines() if "forbidden" in x or "Traceback" in x]
    volumes = (await story.lab.kubectl("get", "pv", "-o=name")).split()
    await story.lab.kubectl("delete", "pod/writer", *(f"pvc/{x}" for x in CLAIMS), "--wait=false")
    await story.wait("delete", *volumes)
    assert await story.node.sh("lvs --noheadings -o lv_name") == "pool"
    assert "pvc-" not in await story.node.sh("udevadm settle; dmsetup ls; find /dev; mount")
