"""Posts signed forms to a CloudStack management server."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from yarl import URL

from elbowroom.cloudstack.errors import NoReply, UntrustedServer
from elbowroom.kube import documents
from elbowroom.kube.errors import BadInput

# Posts a signed form. Returns the status and the body, or raises NoReply.
Send = Callable[[Mapping[str, str]], Awaitable[tuple[int, bytes]]]

_VARIABLES = ("CLOUDSTACK_ENDPOINT", "CLOUDSTACK_KEY", "CLOUDSTACK_SECRET")
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)
_CONNECTIONS = 16


@dataclass(frozen=True)
class Account:
    url: str = field(repr=False)
    key: str = field(repr=False)
    secret: str = field(repr=False)
    # PEM. If empty, the system's authorities are trusted.
    authority: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        try:
            url = URL(self.url)
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise BadInput("CloudStack's address must be a URL such as https://HOST/client/api")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str], ca_file: Path | None) -> "Account":
        url, key, secret = values = [environment.get(name, "").strip() for name in _VARIABLES]
        if missing := [name for name, value in zip(_VARIABLES, values, strict=True) if not value]:
            raise BadInput(f"set {', '.join(missing)}")
        if ca_file is None:
            return cls(url, key, secret)
        try:
            authority = documents.read_bytes(ca_file).decode(errors="replace")
            _trust(authority or "empty")
        except BadInput as error:
            raise BadInput(f"{ca_file}: {error}") from None
        return cls(url, key, secret, authority)


@contextlib.asynccontextmanager
async def connected(account: Account) -> AsyncIterator[Send]:
    url = URL(account.url)
    # Without any password that the URL holds.
    server = url.origin()
    trust = _trust(account.authority) if account.authority else True
    connector = aiohttp.TCPConnector(limit=_CONNECTIONS, ssl=trust)
    async with aiohttp.ClientSession(
        connector=connector, timeout=_TIMEOUT, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:

        async def send(form: Mapping[str, str]) -> tuple[int, bytes]:
            try:
                async with session.post(url, data=form, allow_redirects=False) as response:
                    return response.status, await response.read()
            except aiohttp.ClientConnectorCertificateError as error:
                raise UntrustedServer(f"cannot trust {server}: {error.certificate_error}") from None
            except TimeoutError:
                raise NoReply(f"{server} did not answer in time") from None
            except aiohttp.ClientConnectorError as error:
                raise NoReply(f"cannot reach {server}: {error.os_error}") from None
            except (aiohttp.ClientError, OSError) as error:
                raise NoReply(f"no answer from {server}: {type(error).__name__}") from None

        yield send


def _trust(authority: str) -> ssl.SSLContext:
    # Comments between the certificates may be in any script; the certificates are ASCII.
    lines = authority.encode("ascii", "ignore").decode().splitlines()
    try:
        return ssl.create_default_context(cadata="\n".join(map(str.strip, lines)) + "\n")
    except (ssl.SSLError, ValueError):
        raise BadInput("the certificate authority is not a certificate in PEM form") from None
