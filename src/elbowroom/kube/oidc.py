"""Refreshes and saves the ID token of a kubeconfig's `oidc` auth-provider, as kubectl does."""

import base64
import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO
from urllib.parse import quote_plus, urlencode

import msgspec

from elbowroom.kube import kubeconfig, proxies, tls, yamltext
from elbowroom.kube.connections import Connections, Route, basic_auth, http_url
from elbowroom.kube.errors import BadInput

_EXPIRY_MARGIN_SECONDS = 10
_TIMEOUT_SECONDS = 30


class _JwtClaims(msgspec.Struct):
    exp: float = 0


class _OidcReply(msgspec.Struct):
    """The fields that we read from the issuer's discovery document and its token endpoint."""

    token_endpoint: str = ""
    id_token: str | None = None
    refresh_token: str | None = None
    error: str | None = None


async def id_token(config: dict[str, str], user: str, file: Path) -> tuple[str, float]:
    """Return the user's ID token and its expiry time. Refresh it first if it has expired."""
    token = config.get("id-token", "")
    if not token or _expiry_of(token) <= time.time():
        for key in ("refresh-token", "idp-issuer-url", "client-id"):
            if not config.get(key):
                raise BadInput(f"the oidc id-token has expired, and there is no {key}")
        # An issuer may accept a refresh token only once, so first make sure the next can be saved.
        with _locked(file) as opened:
            renewed = await _refresh(config)
            _save(renewed, user, file, opened)
        token = renewed["id-token"]
    return token, _expiry_of(token)


def _expiry_of(token: str) -> float:
    try:
        _, payload, _ = token.split(".")
        claims = msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=_JwtClaims)
    except (ValueError, msgspec.DecodeError):
        raise BadInput("the oidc id-token is not a JSON web token") from None
    return claims.exp - _EXPIRY_MARGIN_SECONDS


async def _refresh(config: dict[str, str]) -> dict[str, str]:
    field = "idp-certificate-authority"
    trusted = tls.inline_or_file(field, config.get(f"{field}-data", ""), config.get(field, ""))
    context = tls.client_context(tls.TlsSettings(trusted))
    connections = Connections("elbowroom")

    async def call(address: str, form: dict[str, str] | None = None, login: str = "") -> _OidcReply:
        if (url := http_url(address)) is None:
            raise BadInput(f"the oidc issuer's address {address!r} is not a URL")
        route = Route(str(url), context, proxy=proxies.from_environment(url, os.environ))
        headers = [("Content-Type", "application/x-www-form-urlencoded")] if form else []
        headers += [("Authorization", login)] if login else []
        method, body = ("POST", urlencode(form).encode()) if form else ("GET", None)
        async with connections.request(route, method, url, headers, body, _TIMEOUT_SECONDS) as got:
            try:
                reply = msgspec.json.decode(await got.read(), type=_OidcReply)
            except msgspec.DecodeError:
                return _OidcReply(error=f"HTTP {got.status}")
            return reply if got.ok else _OidcReply(error=reply.error or f"HTTP {got.status}")

    issuer = config["idp-issuer-url"].removesuffix("/")
    client, secret = config["client-id"], config.get("client-secret", "")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    async with contextlib.aclosing(connections):
        reply = await call(f"{issuer}/.well-known/openid-configuration")
        if endpoint := reply.token_endpoint:
            # Issuers differ in where they want the client's name. Go tries the header first.
            reply = await call(endpoint, form, basic_auth(quote_plus(client), quote_plus(secret)))
            if reply.error:
                named = {"client_id": client} | ({"client_secret": secret} if secret else {})
                reply = await call(endpoint, form | named)
    if not reply.id_token:
        cause = f" ({reply.error!r})" if reply.error else ""
        raise BadInput(f"the oidc issuer {issuer} gave no new id-token{cause}: log in again")
    refresh_token = reply.refresh_token or config["refresh-token"]
    return {"id-token": reply.id_token, "refresh-token": refresh_token}


@contextlib.contextmanager
def _locked(file: Path) -> Iterator[TextIO]:
    """Open the kubeconfig for writing, under the lock file that kubectl also takes."""
    lock = Path(f"{file}.lock")
    with contextlib.ExitStack() as stack:
        try:
            lock.touch(exist_ok=False)
            stack.callback(lock.unlink, missing_ok=True)
            opened = stack.enter_context(file.open("r+", encoding="utf-8"))
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}"
            raise BadInput(f"a refreshed oidc id-token could not be saved: {cause}") from None
        yield opened


def _save(renewed: dict[str, str], user: str, file: Path, opened: TextIO) -> None:
    document = kubeconfig.read_document(file)
    for entry in document.get("users") or ():
        if entry.get("name", "") == user:
            entry["user"]["auth-provider"]["config"] |= renewed
    # Writing in place keeps the file's owner and mode, and any link or mount that leads to it.
    opened.write(yamltext.dump_all([document]))
    opened.truncate()
