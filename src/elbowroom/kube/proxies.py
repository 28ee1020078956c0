"""Chooses the proxy for a server by the rules of Go's x/net/http/httpproxy, as kubectl does."""

import ipaddress
import re
from collections.abc import Mapping

from yarl import URL

from elbowroom.kube.errors import BadInput

SOCKS_SCHEMES = ("socks5", "socks5h")
_SCHEMES = ("http", "https", *SOCKS_SCHEMES)
_HOST_AND_PORT = re.compile(r"(?:\[([^\]]*)\]|([^:]*)):([^:]*)")

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def parse(text: str, source: str) -> URL:
    """Parse a proxy's URL. An error names `source` and not the text, which may hold a password."""
    try:
        proxy = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        raise BadInput(f"{source} is not a URL") from None
    if proxy.scheme not in _SCHEMES or not proxy.host:
        raise BadInput(f"{source} must be an http://, https:// or socks5:// URL")
    login = (proxy.user or "", proxy.password or "")
    if proxy.scheme in SOCKS_SCHEMES and not all(x.isascii() and len(x) < 256 for x in login):
        raise BadInput(f"{source}: a SOCKS user or password may hold only 255 ASCII characters")
    return proxy


def from_environment(server: URL, environment: Mapping[str, str]) -> URL | None:
    def variable(name: str) -> str:
        return environment.get(name) or environment.get(name.lower(), "")

    name = f"{server.scheme.upper()}_PROXY"
    if not variable(name) or _is_exempt(server, variable("NO_PROXY")):
        return None
    return parse(variable(name), name)


def _is_exempt(server: URL, no_proxy: str) -> bool:
    host = server.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = filter(None, (each.strip().lower() for each in no_proxy.split(",")))
    return any(_matches(entry, host, address, str(server.port)) for entry in entries)


def _matches(entry: str, host: str, address: _Address | None, port: str) -> bool:
    if entry == "*":
        return True
    if "/" in entry:
        return address is not None and _is_within(address, entry)
    if split := _HOST_AND_PORT.fullmatch(entry):
        if split[3] not in ("", port):
            return False
        entry = split[1] or split[2] or ""
    if address or not entry:
        return address is not None and address == _address(entry)
    # `example.com` covers itself and its subdomains; `.example.com` and `*.example.com` only those.
    if entry.startswith((".", "*.")):
        return host.endswith("." + _ascii(entry.partition(".")[2]))
    return f".{host}".endswith("." + _ascii(entry))


def _is_within(address: _Address, cidr: str) -> bool:
    try:
        return cidr.partition("/")[2].isdecimal() and address in ipaddress.ip_network(cidr, False)
    except ValueError:
        return False


def _address(text: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _ascii(domain: str) -> str:
    try:
        return domain.encode("idna").decode()
    except UnicodeError:
        return domain
