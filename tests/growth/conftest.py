from tests.disks.conftest import ssd
from tests.kube.conftest import proxied
from tests.nodes.conftest import cloud, groups

__all__ = ["cloud", "groups", "proxied", "ssd"]
