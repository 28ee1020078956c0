from tests.kube.conftest import proxied
from tests.nodegroups.conftest import cloud, groups
from tests.storage.conftest import ssd

__all__ = ["cloud", "groups", "proxied", "ssd"]
