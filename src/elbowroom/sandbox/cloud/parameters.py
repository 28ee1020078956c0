"""Parses request parameters, and refuses those that the simulator does not model.

CloudStack ignores a parameter that it does not know. A simulator that did the same would let a
test pass on a filter that it never applied.
"""

import dataclasses
import re

import msgspec

from elbowroom.sandbox.cloud.state import ApiRefusal, CloudSettings, CloudTables, Form, Record

ENVELOPE = frozenset(["command", "apikey", "response", "signature", "signatureversion", "expires"])
# Not 431, which callers take for "no object has this id".
_MALFORMED = 430
_LIST = "id page pagesize"
_NAMED = f"{_LIST} name keyword"
# For a plain user `listall` changes nothing.
_OWNED = "listall projectid"
_TAGS = "tags[].key tags[].value"

_MODELLED = {
    "listAffinityGroups": f"{_NAMED} {_OWNED}",
    "listAsyncJobs": "page pagesize listall",
    "listCapabilities": "",
    "listDiskOfferings": f"{_NAMED} {_OWNED} zoneid",
    "listFirewallRules": f"{_LIST} {_OWNED} {_TAGS} ipaddressid networkid",
    "listKubernetesClusters": f"{_NAMED} {_OWNED} state",
    "listKubernetesSupportedVersions": f"{_LIST} zoneid",
    "listLoadBalancerRules": f"{_LIST} {_OWNED} publicipid networkid",
    "listNetworkACLLists": f"{_NAMED} {_OWNED} vpcid",
    "listNetworkACLs": f"{_LIST} {_OWNED} aclid",
    "listNetworks": f"{_NAMED} {_OWNED} {_TAGS} zoneid vpcid type",
    "listNics": "page pagesize virtualmachineid",
    "listPortForwardingRules": f"{_LIST} {_OWNED} {_TAGS} ipaddressid networkid",
    "listProjects": f"{_NAMED} listall",
    "listPublicIpAddresses": (
        f"{_LIST} {_OWNED} {_TAGS} associatednetworkid vpcid ipaddress issourcenat state"
    ),
    "listServiceOfferings": f"{_NAMED} {_OWNED} zoneid",
    "listSSHKeyPairs": f"{_NAMED} {_OWNED}",
    "listTags": "page pagesize listall resourceid resourcetype key value",
    "listTemplates": f"{_NAMED} {_OWNED} {_TAGS} zoneid templatefilter",
    "listVirtualMachines": f"{_NAMED} {_OWNED} {_TAGS} zoneid networkid state details",
    "listVolumes": f"{_NAMED} {_OWNED} {_TAGS} zoneid virtualmachineid type",
    "listZones": _NAMED,
    "getVirtualMachineUserData": "virtualmachineid",
    "queryAsyncJobResult": "jobid",
    "createTags": f"resourcetype resourceids {_TAGS}",
    "deleteTags": f"resourcetype resourceids {_TAGS}",
    "deployVirtualMachine": (
        "zoneid networkids serviceofferingid templateid name displayname projectid keypair"
        " affinitygroupids rootdisksize userdata startvm diskofferingid size"
        " datadisksdetails[].diskofferingid datadisksdetails[].size datadisksdetails[].deviceid"
    ),
    "destroyVirtualMachine": "id expunge volumeids",
    "startVirtualMachine": "id",
    "rebootVirtualMachine": "id",
    "stopVirtualMachine": "id",
    "destroyVolume": "id expunge",
    "createFirewallRule": "ipaddressid protocol startport endport cidrlist",
    "createPortForwardingRule": (
        "ipaddressid protocol publicport publicendport privateport privateendport"
        " virtualmachineid vmguestip networkid cidrlist openfirewall"
    ),
    "createNetworkACL": (
        "aclid networkid number action traffictype protocol startport endport cidrlist reason"
    ),
    "createLoadBalancerRule": "name algorithm publicipid publicport privateport openfirewall",
    "associateIpAddress": "networkid vpcid projectid",
    "disassociateIpAddress": "id",
    "createNetworkACLList": "name vpcid",
    "deleteNetworkACLList": "id",
    "deleteFirewallRule": "id",
    "deletePortForwardingRule": "id",
    "deleteNetworkACL": "id",
    "createKubernetesCluster": (
        "name description zoneid kubernetesversionid serviceofferingid networkid size projectid"
    ),
    "deleteKubernetesCluster": "id",
    "startKubernetesCluster": "id",
    "getKubernetesClusterConfig": "id",
    "scaleKubernetesCluster": "id size nodeids autoscalingenabled",
    "addNodesToKubernetesCluster": "id nodeids",
    "removeNodesFromKubernetesCluster": "id nodeids",
    "simulateFault": "call effect times code text",
    "simulateShell": "name line",
}
_ALLOWED = {command: ENVELOPE | set(names.split()) for command, names in _MODELLED.items()}
_INDEX = re.compile(r"\[\d+\]")


def check(command: str, form: Form) -> None:
    if command == "simulateSettings":
        # `configure` checks its own parameters.
        return
    for name in sorted(form.keys() - _ALLOWED[command]):
        if _INDEX.sub("[]", name) not in _ALLOWED[command]:
            raise not_modelled(f"the parameter {name} of {command}")


def not_modelled(what: str) -> ApiRefusal:
    return ApiRefusal(_MALFORMED, f"The simulator does not model {what}")


def lookup(state: CloudTables, kind: str, form: Form, parameter: str) -> Record:
    """Return the record whose id is in the parameter."""
    return state.get(kind, required(form, parameter), parameter)


def required(form: Form, name: str) -> str:
    if not form.get(name):
        raise ApiRefusal(431, f"Unable to execute API command due to missing parameter {name}")
    return form[name]


def number(form: Form, name: str, default: int | None = None) -> int:
    text = required(form, name) if default is None else form.get(name, str(default))
    if not text.isdecimal():
        raise ApiRefusal(431, f"Invalid value {text} for parameter {name}")
    return int(text)


def flag(form: Form, name: str, default: bool = False) -> bool:
    return form.get(name, str(default)).lower() == "true"


def items(form: Form, name: str) -> list[str]:
    return [each.strip() for each in form.get(name, "").split(",") if each.strip()]


def maps(form: Form, name: str) -> list[Form]:
    """Parse indexed parameters such as `tags[0].key` into one dict for each index."""
    found: dict[str, Form] = {}
    for key, value in form.items():
        head, _, tail = key.partition("].")
        if head.startswith(f"{name}["):
            found.setdefault(head, {})[tail] = value
    return list(found.values())


def configure(state: CloudTables, form: Form) -> Record:
    """Run `simulateSettings`, whose parameters are the fields of `CloudSettings`."""
    now = dataclasses.asdict(state.settings)
    for name in form.keys() - now.keys() - ENVELOPE:
        raise ApiRefusal(431, f"There is no setting {name}; there are {', '.join(now)}")
    try:
        state.settings = msgspec.convert(now | form, CloudSettings, strict=False)
    except msgspec.ValidationError as error:
        raise ApiRefusal(431, str(error)) from None
    return dataclasses.asdict(state.settings)
