"""A ValidatingAdmissionPolicy that denies some requests in one namespace."""

from tests.support.snapshots import thing

VERSION = "admissionregistration.k8s.io/v1"
KIND = "ValidatingAdmissionPolicy"


async def deny(cluster, name, namespace, **rule):
    """The API server begins to deny a moment later. `allow` ends it."""
    match = {
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"]} | rule],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
    }
    specs = {
        KIND: {"matchConstraints": match, "validations": [{"expression": "false"}]},
        f"{KIND}Binding": {"policyName": name, "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        done = await cluster.kubectl("apply", "-f-", stdin=thing(VERSION, kind, name, spec=spec))
        assert done.code == 0, done


async def allow(cluster, name):
    await cluster.kubectl("delete", f"{KIND}Binding,{KIND}", name)
