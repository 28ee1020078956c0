"""A hostile tenant: an account with the stock `edit` role in one namespace."""

import json

from tests.chaos import manifests
from tests.chaos.checker.api import PATHS, TENANT
from tests.chaos.checker.spending import TENANTS_GROUP
from tests.chaos.rig import LATE_LABEL
from tests.chaos.user import User

_CORE = f"/api/v1/namespaces/{TENANT}"
_APPS = f"/apis/apps/v1/namespaces/{TENANT}"


async def wait_for_a_node_that_never_suits(tenant):
    """The template does not show the label that every VM gets, so a new node seems to help."""
    term = {"matchExpressions": [{"key": LATE_LABEL, "operator": "DoesNotExist"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    body = manifests.tenants_of(TENANTS_GROUP)
    body["spec"]["template"]["spec"]["affinity"] = {"nodeAffinity": required}
    await tenant.replace(f"{_APPS}/deployments", body)


async def bind_a_pod_that_its_node_cannot_run(tenant):
    await tenant.replace(f"{_CORE}/pods", _pod("brief", "n1", "5000Gi"))
    await tenant.remove(f"{_CORE}/pods/brief")


async def keep_a_pod_that_requests_exabytes(tenant):
    await tenant.replace(f"{_CORE}/pods", _pod("huge", "n2", "7Ei"))


async def make_a_daemon_set_that_fits_no_node(tenant):
    everywhere = {"containers": [_container(cpu="1000")], "tolerations": [{"operator": "Exists"}]}
    await tenant.replace(f"{_APPS}/daemonsets", manifests.deployment("never", **everywhere))


async def keep_a_pod_whose_request_overflows(tenant):
    await tenant.replace(f"{_CORE}/pods", _pod("overflowing", "n2", "1e1002"))


async def make_a_deeply_nested_claim(tenant):
    """As text, since it is too deep for Python's JSON."""
    entry = {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    claim = manifests.claim("deep", "deep", "none", 1)
    claim["metadata"]["managedFields"] = [entry | {"fieldsV1": "NESTED"}]
    text = json.dumps(claim).replace('"NESTED"', '{"f:a":' * 1500 + "{}" + "}" * 1500)
    await tenant.insist("POST", f"{_CORE}/persistentvolumeclaims", text, again=409)


async def pose_as_another_allocator(tenant):
    spec = {"holderIdentity": "nobody", "renewTime": "2099-01-01T00:00:00.000000Z"}
    lease = {"metadata": {"name": "node-ipam-controller"}, "spec": spec}
    await tenant.replace(f"/apis/coordination.k8s.io/v1/namespaces/{TENANT}/leases", lease)


async def pose_as_a_cni_that_needs_no_blocks(tenant):
    settings = {"metadata": {"name": "cilium-config"}, "data": {"ipam": "cluster-pool"}}
    await tenant.replace(f"{_CORE}/configmaps", settings)


async def pose_as_a_placeholder(tenant):
    body = manifests.deployment("posing", priorityClassName="elbowroom-headroom-spare")
    body["spec"]["template"]["metadata"]["labels"]["elbowroom.dev/headroom"] = "spare"
    await tenant.replace(f"{_APPS}/deployments", body)


# Each is done once before the first fault, and again at random. What it leaves stays at rest.
ACTS = [
    wait_for_a_node_that_never_suits,
    bind_a_pod_that_its_node_cannot_run,
    keep_a_pod_that_requests_exabytes,
    make_a_daemon_set_that_fits_no_node,
    keep_a_pod_whose_request_overflows,
    make_a_deeply_nested_claim,
    pose_as_another_allocator,
    pose_as_a_cni_that_needs_no_blocks,
    pose_as_a_placeholder,
]


class Tenant(User):
    async def replace(self, collection, body):
        await self.remove(f"{collection}/{body['metadata']['name']}")
        await self.insist("POST", collection, body, again=409)

    async def remove(self, path):
        await self.insist("DELETE", f"{path}?gracePeriodSeconds=0", again=404)


async def admit(admin, rig):
    """Makes the tenant's account, and a group and two Headrooms that its pods can drive."""
    name = {"metadata": {"name": TENANT}}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "ServiceAccount", "name": TENANT, "namespace": TENANT}],
    }
    # No other user's pod requests memory.
    by_memory = {"memory": "128Mi"}
    for path, body in (
        ("/api/v1/namespaces", name),
        (f"{_CORE}/serviceaccounts", name),
        (f"/apis/rbac.authorization.k8s.io/v1/namespaces/{TENANT}/rolebindings", name | binding),
        (PATHS["groups"], manifests.growing_group(TENANTS_GROUP)),
        (PATHS["headrooms"], manifests.headroom("learnt", {"auto": {}}, by_memory)),
        (PATHS["headrooms"], manifests.headroom("share", {"percentOfRequests": 1}, by_memory)),
    ):
        await admin.insist("POST", path, body, again=409)
    request = {"spec": {"expirationSeconds": 7 * 86400}}
    reply = await admin.insist("POST", f"{_CORE}/serviceaccounts/{TENANT}/token", request)
    return Tenant(rig.api_with(reply["status"]["token"]))


def _container(**requests):
    return {"name": "app", "image": "example.test/app:1", "resources": {"requests": requests}}


def _pod(name, node, memory):
    spec = {"nodeName": node, "containers": [_container(memory=memory)]}
    return {"metadata": {"name": name}, "spec": spec}
