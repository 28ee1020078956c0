"""Puts objects straight into the sandbox's etcd, as a restore does: far faster than the API."""

import itertools
import uuid
from pathlib import Path

import grpc
import msgspec

import elbowroom.rpc  # noqa: F401  (turns gRPC's fork handlers off)
from benchmarks.world import restore_pb2
from elbowroom.api.common import GROUP
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.transport import ApiRequest, Transport
from elbowroom.sandbox import polling

# etcd takes 128 operations and 1.5 MiB in one transaction.
_AT_ONCE = 100
_PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"


def _fields_in(value):
    if not isinstance(value, dict):
        return {}
    return {f"f:{key}": _fields_in(each) for key, each in value.items()}


def _folder(resource):
    if resource.group == GROUP:
        return f"{GROUP}/{resource.plural}"
    return "minions" if resource == NODES else resource.plural


def entry(resource, body):
    """With what the API server would have added."""
    made = "2026-01-01T00:00:00Z"
    managed = {"manager": "benchmark", "operation": "Update", "apiVersion": resource.api_version}
    managed |= {"time": made, "fieldsType": "FieldsV1", "fieldsV1": _fields_in(body)}
    meta = {"uid": str(uuid.uuid4()), "generation": 1, "creationTimestamp": made}
    meta |= body["metadata"] | {"managedFields": [managed]}
    body = {"apiVersion": resource.api_version, "kind": resource.kind} | body | {"metadata": meta}
    key = "/".join(filter(None, (meta.get("namespace"), meta["name"])))
    return resource, key, msgspec.json.encode(body)


async def restore(plane, entries):
    """Takes (resource, key, JSON), and returns once the API server has caught up.

    The server stores its own kinds as protobuf, and reads JSON several times more slowly.
    So each is written again, as the server encodes it.
    """
    transport = Transport(Credentials(plane.kubeconfig), "benchmark")
    try:
        for resource, version in (await _put(plane, entries)).items():
            if resource.group != GROUP:
                listed = await _from_cache(transport, resource, version, {}, _PROTOBUF)
                version = (await _put(plane, _as_stored(resource, listed)))[resource]
            await _from_cache(transport, resource, version, {"limit": "1"}, "application/json")
    finally:
        await transport.close()


async def _put(plane, entries):
    """The version of the last write to each resource."""
    flags = dict(x[2:].partition("=")[::2] for x in plane.processes["etcd"].command[1:])
    files = (Path(flags[x]).read_bytes() for x in ("trusted-ca-file", "key-file", "cert-file"))
    address = flags["listen-client-urls"].removeprefix("https://")
    tls, direct = grpc.ssl_channel_credentials(*files), [("grpc.enable_http_proxy", 0)]
    entries, versions = iter(entries), {}
    async with grpc.aio.secure_channel(address, tls, direct) as channel:
        commit = channel.unary_unary("/etcdserverpb.KV/Txn")
        while batch := list(itertools.islice(entries, _AT_ONCE)):
            puts = [
                {"put": {"key": f"/registry/{_folder(resource)}/{key}", "value": value}}
                for resource, key, value in batch
            ]
            reply = await commit(restore_pb2.Transaction(success=puts).SerializeToString())
            version = restore_pb2.Reply.FromString(reply).header.revision
            versions |= {resource: version for resource, _, _ in batch}
    return versions


async def _from_cache(transport, resource, version, parameters, accept):
    """The list, once the server's own cache has reached that version."""
    fresh = {"resourceVersion": str(version), "resourceVersionMatch": "NotOlderThan"}
    request = ApiRequest("GET", resource.path(), parameters | fresh, accept=accept, timeout=600)
    return await polling.until(resource.plural, lambda: transport.call(request), seconds=600)


def _as_stored(resource, listed):
    kind = {"api_version": resource.api_version, "kind": resource.kind}
    envelope = restore_pb2.Envelope.FromString(listed.removeprefix(_MAGIC))
    for raw in restore_pb2.List.FromString(envelope.raw).items:
        names = restore_pb2.Item.FromString(raw).metadata
        key = "/".join(filter(None, (names.namespace, names.name)))
        yield resource, key, _MAGIC + restore_pb2.Envelope(type=kind, raw=raw).SerializeToString()
