import base64
import json
import stat

import pytest
from aiohttp import web

from elbowroom.kube import errors, yamltext
from elbowroom.kube.credentials import Credentials
from tests.kube.kubeconfigs.certificates import encoded
from tests.kube.kubeconfigs.clients import SECRET, who_am_i


def token_until(seconds):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": seconds}).encode()).decode()
    return f"e30.{claims.rstrip('=')}.signature"


EXPIRED, VALID = token_until(1), token_until(2**33)


class Issuer:
    """Takes each refresh token once, and only from a client that names itself in the form."""

    def __init__(self, server):
        self.server = server
        self.refresh_token = SECRET
        self.refusal = {"error": "invalid_grant"}
        self.requests = []
        server.routes["/.well-known/openid-configuration"] = self._discovery
        server.routes["/token"] = self._token

    def user(self, **changes):
        config = {
            "idp-issuer-url": f"{self.server.url}/",
            "idp-certificate-authority-data": encoded(self.server.authority.pem),
            "client-id": "kube ctl",
            "client-secret": f"{SECRET}&",
            "id-token": EXPIRED,
            "refresh-token": self.refresh_token,
        }
        changed = {key.replace("_", "-"): value for key, value in changes.items()}
        return {"auth-provider": {"name": "oidc", "config": config | changed}}

    async def _discovery(self, _):
        return web.json_response({"token_endpoint": f"{self.server.url}/token"})

    async def _token(self, request):
        form = dict(await request.post())
        given = form.pop("refresh_token")
        self.requests.append((request.headers.get("Authorization"), form))
        if "client_id" not in form or given != self.refresh_token:
            return web.json_response(self.refusal, status=400)
        self.refresh_token += "x"
        tokens = {"id_token": VALID, "access_token": "a", "refresh_token": self.refresh_token}
        return web.json_response(tokens)


@pytest.fixture
def issuer(server):
    return Issuer(server)


async def test_a_valid_token_is_sent_as_it_is(clients, issuer):
    clients.write(user=issuer.user(id_token=VALID))
    assert (await clients.agree()).authorization == f"Bearer {VALID}"
    assert not issuer.requests


@pytest.mark.parametrize("refusal", [{"error": "invalid_client"}, {"message": "unknown client"}])
async def test_an_expired_token_is_refreshed_as_kubectl_does_and_saved_for_it(
    clients, issuer, refusal
):
    issuer.refusal = refusal
    clients.write(user=issuer.user())
    assert (await clients.run_kubectl()).code == 0
    theirs, issuer.requests = issuer.requests, []

    clients.write(user=issuer.user()).chmod(0o640)
    await who_am_i(Credentials(clients.file))
    [saved] = yamltext.load_all(clients.file.read_text())
    assert saved == clients.config(user=issuer.user(id_token=VALID))
    assert stat.S_IMODE(clients.file.stat().st_mode) == 0o640
    assert not list(clients.file.parent.glob("*.lock"))
    assert (await clients.agree()).authorization == f"Bearer {VALID}"
    assert issuer.requests == theirs


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"refresh_token": f"{SECRET}-spent"}, "invalid_grant.*log in again"),
        ({"refresh_token": ""}, "expired, and there is no refresh-token"),
        ({"id_token": SECRET}, "not a JSON web token"),
        ({"idp_certificate_authority_data": ""}, "certificate verify failed"),
    ],
)
async def test_a_failed_refresh_is_named_and_changes_nothing(clients, issuer, changes, cause):
    before = clients.write(user=issuer.user(**changes)).read_bytes()
    await clients.both_refuse(cause)
    assert clients.file.read_bytes() == before


async def test_a_refresh_token_is_not_spent_while_the_file_is_locked(clients, issuer):
    lock = clients.write(user=issuer.user()).with_suffix(".lock")
    lock.touch()
    with pytest.raises(errors.NoCredentials, match=r"kubeconfig\.lock"):
        await who_am_i(Credentials(clients.file))
    assert (issuer.requests, lock.exists()) == ([], True)
