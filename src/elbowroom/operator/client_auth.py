"""Who may call the extender. A caller can read free space, and hold it for pods of its choice."""

import ipaddress
from collections.abc import Callable, Collection

from aiohttp import web

# Raises HTTPForbidden.
Guard = Callable[[web.Request], None]


def anyone(_: web.Request) -> None:
    pass


def on_loopback(request: web.Request) -> None:
    """Both ends count: a mesh's proxy brings outside calls from a loopback address."""
    ends = [request.get_extra_info(end) for end in ("peername", "sockname")]
    if not all(end and ipaddress.ip_address(end[0]).is_loopback for end in ends):
        raise web.HTTPForbidden(
            text="off loopback the extender needs a client certificate: see --extender-listen\n"
        )


def certified(clients: Collection[str], replica: str) -> Guard:
    """TLS has checked the signature. But a cluster's authority also signs for every kubelet."""

    def guard(request: web.Request) -> None:
        peer = request.get_extra_info("peercert") or {}
        subject = (pair for part in peer.get("subject", ()) for pair in part)
        named = any(key == "commonName" and name in clients for key, name in subject)
        if not named and ("DNS", replica) not in peer.get("subjectAltName", ()):
            raise web.HTTPForbidden(text="the certificate's name is not an --extender-client\n")

    return guard
