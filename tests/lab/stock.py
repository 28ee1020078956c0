"""Gives a bare lab what `kubeadm init` leaves: the built-in allocator, and kube-proxy."""

import sysconfig
from pathlib import Path

from elbowroom.kube import yamltext
from tests.support.ranges import config_map
from tests.support.snapshots import kubeadm, thing

MANAGER_MANIFEST = "/etc/kubernetes/manifests/kube-controller-manager.yaml"
IPTABLES = [
    *(f"/usr/sbin/ip{six}tables{job}" for six in ("", "6") for job in ("", "-save", "-restore")),
    f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/xtables",
]
_IMAGE = "lab/iptables:1"


async def install(lab, pod_subnet):
    await lab.script("image", _IMAGE, *IPTABLES)
    flags = (
        f"--kubeconfig={lab.state}/admin.kubeconfig",
        "--leader-elect=false",
        "--secure-port=0",
        # The lab's own controller manager runs the others.
        "--controllers=nodeipam",
        "--allocate-node-cidrs=true",
        f"--cluster-cidr={pod_subnet}",
    )
    spec = _pod_spec(lab, "kube-controller-manager", *flags)
    manager = thing("v1", "Pod", "kube-system/kube-controller-manager", spec=spec)
    await write_on_node(lab, 1, MANAGER_MANIFEST, yamltext.dump_all([manager]))
    networking = {"podSubnet": pod_subnet, "serviceSubnet": "10.96.0.0/16"}
    cluster = yamltext.dump_all([{"kind": "ClusterConfiguration", "networking": networking}])
    await lab.apply(kubeadm(cluster), *_kube_proxy(lab, pod_subnet))


async def write_on_node(lab, number, path, text):
    # The kubelet passes over a name that starts with a dot.
    script = 'cat >"${1%/*}/.new" && mv "${1%/*}/.new" "$1"'
    await lab.on_node(number, "sh", "-c", script, "-", path, stdin=text)


def _pod_spec(lab, program, *flags):
    folders = {"programs": str(Path(lab.env["LAB_BIN"]).resolve()), "state": str(lab.state)}
    container = {
        "name": program,
        "image": _IMAGE,
        "command": [f"{folders['programs']}/{program}", *flags],
        "volumeMounts": [{"name": k, "mountPath": v, "readOnly": True} for k, v in folders.items()],
    }
    return {
        "hostNetwork": True,
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in folders.items()],
    }


def _kube_proxy(lab, pod_subnet):
    config = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": f"{lab.state}/proxy.kubeconfig"},
        "clusterCIDR": pod_subnet,
        "detectLocalMode": "",
        # With these it writes no sysctl, and so needs no privileged pod.
        "conntrack": {"maxPerCore": 0, "min": 0}
        | {"tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        "iptables": {"localhostNodePorts": False},
        "oomScoreAdj": 0,
    }
    spec = _pod_spec(lab, "kube-proxy", "--config=/var/lib/kube-proxy/config.conf")
    [container] = spec["containers"]
    container["securityContext"] = {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}}
    container["volumeMounts"].append({"name": "config", "mountPath": "/var/lib/kube-proxy"})
    spec["volumes"].append({"name": "config", "configMap": {"name": "kube-proxy"}})
    labels = {"k8s-app": "kube-proxy"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    daemon = {"selector": {"matchLabels": labels}, "template": template}
    return (
        config_map("kube-system", "kube-proxy", {"config.conf": yamltext.dump_all([config])}),
        thing("apps/v1", "DaemonSet", "kube-system/kube-proxy", spec=daemon),
    )
