"""A kubeconfig's `oidc` auth-provider: its ID token, refreshed and saved as kubectl does."""

import base64
import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO
from urllib.parse import quote_plus, urlencode

import msgspec
from yarl import URL

from elbowroom.kube import kubeconfig, proxies, tls, yamltext
from elbowroom.kube.connections import Connections, Route, basic
from elbowroom.kube.errors import BadInput

_EXPIRY_MARGIN_SECONDS = 10
_TIMEOUT_SECONDS = 30


class _Claims(msgspec.Struct):
    exp: float = 0


class _Answer(msgspec.Struct):
    """What is read of the issuer's discovery document and of its token endpoint's reply."""

    token_endpoint: str = ""
    id_token: str | None = None
    refresh_token: str | None = None
    error: str | None = None


async def id_token(config: dict[str, str], user: str, file: Path) -> tuple[str, float]:
    """The token of that user of that kubeconfig, and the time until which it may be sent."""
    token = config.get("id-token", "")
    if not token or _good_until(token) <= time.time():
        for key in ("refresh-token", "idp-issuer-url", "client-id"):
            if not config.get(key):
                raise BadInput(f"the oidc id-token has expired, and there is no {key}")
        # An issuer may accept a refresh token only once, so it is not spent unless the next one
        # can be saved.
        with _locked(file) as opened:
            renewed = await _refresh(config)
            _save(renewed, user, file, opened)
        token = renewed["id-token"]
    return token, _good_until(token)


def _good_until(token: str) -> float:
    try:
        _, payload, _ = token.split(".")
        claims = msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=_Claims)
    except (ValueError, msgspec.DecodeError):
        raise BadInput("the oidc id-token is not a JSON web token") from None
    return claims.exp - _EXPIRY_MARGIN_SECONDS


async def _refresh(config: dict[str, str]) -> dict[str, str]:
    field = "idp-certificate-authority"
    trusted = tls.inline_or_file(field, config.get(f"{field}-data", ""), config.get(field, ""))
    context = tls.client_context(tls.TlsSettings(trusted))
    connections = Connections("elbowroom")

    async def ask(address: str, form: dict[str, str] | None = None, login: str = "") -> _Answer:
        url = _url(address)
        route = Route(str(url), context, proxy=proxies.from_environment(url, os.environ))
        headers = [("Content-Type", "application/x-www-form-urlencoded")] if form else []
        headers += [("Authorization", login)] if login else []
        method, body = ("POST", urlencode(form).encode()) if form else ("GET", None)
        async with connections.request(route, method, url, headers, body, _TIMEOUT_SECONDS) as got:
            try:
                answer = msgspec.json.decode(await got.read(), type=_Answer)
            except msgspec.DecodeError:
                return _Answer(error=f"HTTP {got.status}")
            return answer if got.ok else _Answer(error=answer.error or f"HTTP {got.status}")

    issuer = config["idp-issuer-url"].removesuffix("/")
    client, secret = config["client-id"], config.get("client-secret", "")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    async with contextlib.aclosing(connections):
        answer = await ask(f"{issuer}/.well-known/openid-configuration")
        if endpoint := answer.token_endpoint:
            # Issuers differ in where they want the client's name. Go tries the header first.
            answer = await ask(endpoint, form, basic(quote_plus(client), quote_plus(secret)))
            if answer.error:
                named = {"client_id": client} | ({"client_secret": secret} if secret else {})
                answer = await ask(endpoint, form | named)
    if not answer.id_token:
        cause = f" ({answer.error!r})" if answer.error else ""
        raise BadInput(f"the oidc issuer {issuer} gave no new id-token{cause}: log in again")
    refresh_token = answer.refresh_token or config["refresh-token"]
    return {"id-token": answer.id_token, "refresh-token": refresh_token}


def _url(address: str) -> URL:
    with contextlib.suppress(ValueError):
        url = URL(address)
        if url.scheme in ("http", "https") and url.host:
            return url
    raise BadInput(f"the oidc issuer's address {address!r} is not a URL")


@contextlib.contextmanager
def _locked(file: Path) -> Iterator[TextIO]:
    """Opens the kubeconfig for writing, under the lock file that kubectl also takes."""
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
    # In place, which keeps the file's owner, its mode, and a link or a mount that leads to it.
    opened.write(yamltext.dump_all([document]))
    opened.truncate()
