"""The stand-in's conversion webhook, for the fields that differ and that Elbowroom reads."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.cluster_api import kinds

_VERSIONS = {x.group: x.api_version for x in kinds.PROVIDED}
# A field's place in v1beta2, and in v1beta1. Applied in this order, and backwards in reverse.
_MOVED = (
    ("status.conditions", "status.v1beta2.conditions"),
    ("status.deprecated.v1beta1.conditions", "status.conditions"),
    ("status.deprecated.v1beta1.failureMessage", "status.failureMessage"),
    ("status.upToDateReplicas", "status.v1beta2.upToDateReplicas"),
    ("spec.rollout.strategy", "spec.strategy"),
    ("spec.deletion.order", "spec.strategy.rollingUpdate.deletePolicy"),
)
_REFERENCES = (
    "spec.infrastructureRef",
    "spec.controlPlaneRef",
    "spec.template.spec.infrastructureRef",
)


def with_webhook(crd, plane, port):
    """The CRD, converted by the webhook on that port of loopback."""
    webhook = {"clientConfig": client_config(plane, port, "/convert")}
    webhook["conversionReviewVersions"] = ["v1"]
    return crd | {"spec": crd["spec"] | {"conversion": {"strategy": "Webhook", "webhook": webhook}}}


def client_config(plane, port, path):
    authority = base64.b64encode(plane.authority.pair.certificate.read_bytes()).decode()
    return {"url": f"https://127.0.0.1:{port}{path}", "caBundle": authority}


@contextlib.contextmanager
def serving(plane):
    """Yield the port. It runs in a thread, because it outlives each test's event loop."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.serving.certificate, plane.serving.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        review["response"] = {
            "uid": request["uid"],
            "result": {"status": "Success"},
            "convertedObjects": [
                _convert(x, request["desiredAPIVersion"]) for x in request["objects"]
            ],
        }
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _convert(item, api_version):
    older = api_version.endswith("v1beta1")
    for source, target in _MOVED if older else [each[::-1] for each in reversed(_MOVED)]:
        if (value := _take(item, source.split("."))) is not None:
            _put(item, target.split("."), value)
    for path in _REFERENCES:
        if old := _take(item, path.split(".")):
            new = {"kind": old["kind"], "name": old["name"]}
            if older:
                new["apiVersion"] = _VERSIONS[old["apiGroup"]]
                new["namespace"] = item["metadata"]["namespace"]
            else:
                new["apiGroup"] = old["apiVersion"].partition("/")[0]
            _put(item, path.split("."), new)
    return item | {"apiVersion": api_version}


def _take(item, path):
    """Remove the field, and the parents that this leaves empty."""
    first, *rest = path
    if not rest or first not in item:
        return item.pop(first, None)
    value = _take(item[first], rest)
    if value is not None and not item[first]:
        del item[first]
    return value


def _put(item, path, value):
    for key in path[:-1]:
        item = item.setdefault(key, {})
    item[path[-1]] = value
