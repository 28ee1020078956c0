"""`helm install` on real kubelets, containerd and kube-proxy, with the chart's own permissions."""

import asyncio
import base64
import json
import time

import pytest

from elbowroom.api.headroom import HEADROOMS
from elbowroom.kube import yamltext
from elbowroom.sandbox.disks.pools import storage_class
from elbowroom.storage.scheduler.webhook import MARK
from tests.lab import image, joining, traffic
from tests.lab.lab import HUB, address_of, running
from tests.support import chart, disks, ranges
from tests.support.waiting import eventually

pytestmark = [pytest.mark.root, pytest.mark.timeout(1200)]

SYSTEM = "-n=kube-system"
OURS = (SYSTEM, "-l", "app.kubernetes.io/name=elbowroom")
SETTINGS = [
    *chart.enabling(*chart.PARTS, "disks.webhook"),
    "image.repository=lab/elbowroom",
    "image.tag=test",
    "agent.kernelModulesDir=",
    # Not on the machine that joins, which has neither the image nor kube-proxy.
    "agent.tolerations=null",
]
# Any failed write ends the pod.
WRITER = "n=0; while :; do n=$((n + 1)); echo $n >>/data/log; sync /data/log; sleep 0.2; done"


@pytest.fixture
async def lab(kube_bin):
    async with running(kube_bin, nodes=2, blank=1) as lab:
        await image.load(lab, "lab/elbowroom:test")
        yield lab


async def test_from_install_to_uninstall(lab):
    for step in (
        the_operator_starts_before_any_node_has_a_block,
        pods_get_addresses_and_volumes,
        the_extender_wants_a_certificate_and_the_scheduler_has_one,
        a_placeholder_gives_way_and_a_machine_joins,
        an_upgrade_and_a_restart_of_the_agent_interrupt_no_writer,
        data_outlives_its_pod_and_goes_with_its_claim,
        the_volume_has_grown_by_itself,
        uninstalling_keeps_volumes_and_blocks,
    ):
        began = time.monotonic()
        await step(lab)
        print(f"{step.__name__}: {time.monotonic() - began:.0f} s")


async def the_operator_starts_before_any_node_has_a_block(lab):
    # What kubeadm leaves for kube-proxy.
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    cluster = {"server": f"https://{HUB}:6443", "certificate-authority": f"{account}/ca.crt"}
    config = {
        "current-context": "default",
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "default", "user": {"tokenFile": f"{account}/token"}}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
    }
    data = {"kubeconfig.conf": yamltext.dump_all([config])}
    await lab.apply(ranges.config_map("kube-system", "kube-proxy", data))
    await lab.helm("install", "elbowroom", chart.CHART, SYSTEM, *chart.setting(SETTINGS))
    await lab.wait("jsonpath={.status.readyReplicas}=2", "deployment/elbowroom", SYSTEM)
    assert not any("podCIDR" in node["spec"] for node in (await lab.get("nodes"))["items"])
    assert "10.96.0.1" not in await lab.on_node(1, "iptables-save")
    await lab.apply(
        ranges.pod_range("first", "10.10.0.0/26 by 26"),
        ranges.pod_range("second", "172.20.5.0/24 by 25"),
        disks.pool("ssd", "vg"),
        storage_class("ssd", "ssd"),
        disks.storage_class("xfs", fs_type="xfs", mountOptions=["noatime"]),
        disks.claim("files", "64Mi"),
        disks.claim("growing", "300Mi", "xfs"),
        disks.claim("raw", "8Mi", volumeMode="Block"),
    )
    await lab.wait("condition=Ready", "nodes", "--all")
    # For the API server and the scheduler, which here run on no node.
    await lab.outside("ip", "route", "add", "10.96.0.0/16", "via", address_of(1))


async def pods_get_addresses_and_volumes(lab):
    await asyncio.gather(
        traffic.pods_reach_each_other_and_services(lab),
        a_volume_grows_under_its_writer(lab),
        a_raw_device_keeps_its_bytes(lab),
    )


async def writers_mebibytes(lab):
    return int((await lab.sh("writer", "df -Pm /data | tail -1")).split()[1])


async def a_volume_grows_under_its_writer(lab):
    await lab.run_pod("writer", "node1", "growing", script=WRITER)
    assert "noatime" in await lab.sh("writer", "grep ' /data xfs' /proc/mounts")
    before = await writers_mebibytes(lab)
    await lab.kubectl("patch", "pvc", "growing", "-p", json.dumps(disks.request("600Mi")))
    await lab.wait("jsonpath={.status.capacity.storage}=600Mi", "pvc/growing")
    assert before + 280 < await writers_mebibytes(lab) <= 600
    await writer_goes_on(lab)
    policy = ("elbowroom.dev/grow-limit=700Mi", "elbowroom.dev/grow-at=1%")
    await lab.kubectl("annotate", "pvc", "growing", *policy)


async def the_volume_has_grown_by_itself(lab):
    await lab.wait("jsonpath={.status.capacity.storage}=700Mi", "pvc/growing")
    assert await writers_mebibytes(lab) > 600


async def writer_goes_on(lab):
    async def lines():
        return (await lab.sh("writer", "cat /data/log")).split()

    async def has_written_more():
        return len(await lines()) > len(written)

    written = await lines()
    assert written == [str(number + 1) for number in range(len(written))]
    await eventually(has_written_more)


async def a_raw_device_keeps_its_bytes(lab):
    await lab.run_pod("first", "node2", "raw", block=True)
    await lab.sh("first", "echo precious | dd of=/dev/data conv=fsync")
    await lab.kubectl("delete", "pod", "first")
    await lab.run_pod("second", "node2", "raw", block=True)
    assert await lab.sh("second", "head -c 8 /dev/data") == "precious"


async def the_extender_wants_a_certificate_and_the_scheduler_has_one(lab):
    call = ("busybox", "wget", "-qO-", "--post-data={}")
    plain = await lab.attempt("exec", "--", *call, f"http://{address_of(1)}:9251/scheduler/filter")
    assert "403" in plain.err

    # The manual's configuration, for a second scheduler that may not ignore the extender.
    service = (await lab.get("service", "elbowroom", SYSTEM))["spec"]["clusterIP"]
    text = chart.code_block("how-to/scheduler-extender.md", "yaml", "KubeSchedulerConfiguration")
    text = text.replace("SERVICE_IP", service).replace(".elbowroom.svc", ".kube-system.svc")
    [config] = yamltext.load_all(text)
    secret = await lab.get("secret", "elbowroom-authority", SYSTEM)
    [extender] = config["extenders"]
    extender["ignorable"] = False
    extender["tlsConfig"] |= {
        "caData": secret["data"]["ca.crt"],
        "certData": base64_of(lab.state / "pki/scheduler.crt"),
        "keyData": base64_of(lab.state / "pki/scheduler.key"),
    }
    config |= {
        "clientConnection": {"kubeconfig": str(lab.state / "admin.kubeconfig")},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "extended"}],
    }
    file = lab.folder / "scheduler.yaml"
    file.write_text(yamltext.dump_all([config]))
    lab.start("scheduler", "kube-scheduler", f"--config={file}", "--secure-port=0")
    pod = await lab.run_pod("filer", "node1", "files", schedulerName="extended")
    assert pod["spec"]["containers"][0]["resources"]["requests"][MARK] == "0"

    metrics = ""
    for number in (1, 2):
        url = f"http://{address_of(number)}:9251/metrics"
        metrics += await lab.outside("busybox", "wget", "-qO-", url)
    counts = [x for x in metrics.splitlines() if x.startswith("elbowroom_disk_extender_pods_total")]
    assert sum(float(each.split()[1]) for each in counts) >= 1


def base64_of(file):
    return base64.b64encode(file.read_bytes()).decode()


async def a_placeholder_gives_way_and_a_machine_joins(lab):
    _, joined = await asyncio.gather(
        a_placeholder_is_preempted(lab), joining.a_machine_joins_by_kubeadm(lab)
    )
    pod = await lab.run_pod("late", joined, tolerations=[joining.TAINT])
    server = (await lab.get("pod", "web1"))["status"]["podIP"]
    assert await traffic.seen_as(lab, "late", server) == pod["status"]["podIP"]


async def a_placeholder_is_preempted(lab):
    cores = int((await lab.get("node", "node2"))["status"]["allocatable"]["cpu"])
    most = f"{cores * 600}m"
    spec = {
        "placeholder": {"requests": {"cpu": most}, "image": "lab/pause:1"},
        "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "node2"}},
        "size": {"replicas": 1},
    }
    await lab.apply(ranges.manifest(HEADROOMS, "spare", spec=spec))
    await lab.wait("jsonpath={.status.held}=1", "headroom/spare")
    await lab.run_pod("urgent", "node2", cpu=most)
    await lab.wait("jsonpath={.status.pending}=1", "headroom/spare")
    events = await lab.get("events", SYSTEM, "--field-selector=reason=Preempted")
    assert {x["involvedObject"]["name"][:14] for x in events["items"]} == {"headroom-spare"}


async def our_pods(lab):
    """Their UIDs. None has crashed, or has been refused anything."""
    pods = (await lab.get("pods", *OURS))["items"]
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [0] * 4
    logs = await lab.kubectl("logs", *OURS, "--tail=-1")
    assert not [x for x in logs.splitlines() if "forbidden" in x or "Traceback" in x]
    return {pod["metadata"]["uid"] for pod in pods}


async def an_upgrade_and_a_restart_of_the_agent_interrupt_no_writer(lab):
    async def trust():
        [hook] = (await lab.get("mutatingwebhookconfiguration", "elbowroom"))["webhooks"]
        return hook["clientConfig"]["caBundle"]

    async def rolled_out():
        for workload in ("deployment/elbowroom", "daemonset/elbowroom-agent"):
            await lab.kubectl("rollout", "status", workload, SYSTEM, "--timeout=150s")

    before, trusted = await our_pods(lab), await trust()
    changes = [f"apiServer.host={HUB}", "agent.extraArgs={--rescan-seconds=20}"]
    await lab.helm("upgrade", "elbowroom", chart.CHART, SYSTEM, *chart.setting(SETTINGS + changes))
    await rolled_out()
    assert not before & await our_pods(lab)
    assert await trust() == trusted
    await writer_goes_on(lab)

    on_node1 = (*OURS[:-1], "app.kubernetes.io/component=agent")
    on_node1 += ("--field-selector=spec.nodeName=node1",)
    await lab.kubectl("delete", "pod", *on_node1)
    await writer_goes_on(lab)


async def data_outlives_its_pod_and_goes_with_its_claim(lab):
    assert "ext4" in await lab.sh("filer", "grep ' /data ' /proc/mounts")
    checksum = await lab.sh("filer", "head -c 4000000 /dev/urandom >/data/f; sha256sum /data/f")
    await lab.kubectl("delete", "pod", "filer")
    await lab.run_pod("reader", "node1", "files", read_only=True)
    assert await lab.sh("reader", "sha256sum /data/f") == checksum
    assert "Read-only" in await lab.sh("reader", "touch /data/g 2>&1 || true")

    names = {
        x["metadata"]["name"]: x["spec"]["volumeName"] for x in (await lab.get("pvc"))["items"]
    }
    await lab.kubectl("delete", "pod/reader", "pod/second", "pvc/files", "pvc/raw")
    await lab.wait("delete", f"pv/{names['files']}", f"pv/{names['raw']}")
    assert [await logical_volumes(lab, number) for number in (1, 2)] == [[names["growing"]], []]

    async def usage_is_reported():
        summary = await lab.kubectl("get", "--raw", "/api/v1/nodes/node1/proxy/stats/summary")
        volumes = (each for pod in json.loads(summary)["pods"] for each in pod.get("volume", []))
        return any("pvcRef" in each and each["usedBytes"] > 0 for each in volumes)

    await eventually(usage_is_reported)


async def logical_volumes(lab, node):
    return (await lab.on_node(node, "ls", f"{image.LOOP_LVM_DIR}/vg")).split()


async def uninstalling_keeps_volumes_and_blocks(lab):
    async def kept():
        kinds = "nodes,pv,pvc,diskvolumes,podranges,nodegroups"
        columns = "N:metadata.name,B:spec.podCIDR,D:metadata.deletionTimestamp"
        listed = await lab.kubectl("get", kinds, f"-o=custom-columns={columns}")
        return listed, await logical_volumes(lab, 1)

    before = await kept()
    await lab.helm("uninstall", "elbowroom", SYSTEM)
    await lab.wait("delete", "pods", *OURS)
    assert await kept() == before
    await writer_goes_on(lab)
