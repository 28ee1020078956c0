"""The real node-ipam-controller v0.2.0."""

from elbowroom.kube import yamltext
from elbowroom.sandbox.processes import free_port
from tests.support import peers

PROGRAM, SOURCE = "node-ipam-controller", "node-ipam-controller-source"


def chart():
    return peers.folder(SOURCE) / "charts/cluster-cidr-controller"


def crds():
    files = (chart() / "gen/crds").iterdir()
    return [each for file in files for each in yamltext.load_all(file.read_text()) if each]


def start(plane, kubeconfig=None):
    """Start the controller as `manager`, its name in its image and so its field manager."""
    link = plane.logs / "manager"
    if not link.exists():
        link.symlink_to(peers.program(PROGRAM))
    flags = (
        f"--kubeconfig={kubeconfig or plane.kubeconfig}",
        f"--health-probe-address=127.0.0.1:{free_port()}",
    )
    return plane.run(PROGRAM, link, *flags)
