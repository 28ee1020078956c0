"""Authorizes calls to the scheduler extender, whose callers can read and reserve disk space."""

import ipaddress
from collections.abc import Callable, Collection

from aiohttp import web

# Raises HTTPForbidden.
Authorizer = Callable[[web.Request], None]


def allow_all(_: web.Request) -> None:
    pass


def require_loopback(request: web.Request) -> None:
    """Require loopback at both ends, since a mesh's proxy relays outside calls from loopback."""
    ends = [request.get_extra_info(end) for end in ("peername", "sockname")]
    if not all(end and ipaddress.ip_address(end[0]).is_loopback for end in ends):
        raise web.HTTPForbidden(
            text="off loopback the extender needs a client certificate: see --extender-listen\n"
        )


def require_certificate(clients: Collection[str], replica: str) -> Authorizer:
    """Return a check that the client's certificate names one of `clients`, or a replica.

    TLS has checked the signature, but a cluster's CA also signs for every kubelet.
    """

    def authorize(request: web.Request) -> None:
        peer = request.get_extra_info("peercert") or {}
        subject = (pair for part in peer.get("subject", ()) for pair in part)
        named = any(key == "commonName" and name in clients for key, name in subject)
        if not named and ("DNS", replica) not in peer.get("subjectAltName", ()):
            raise web.HTTPForbidden(text="the certificate's name is not an --extender-client\n")

    return authorize
