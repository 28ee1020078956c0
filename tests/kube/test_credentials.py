import json
import os
import sys

import pytest

from elbowroom.kube import credentials, errors, yamltext
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.objects.cluster import NAMESPACES
from tests.kube.kubeconfigs.clients import who_am_i
from tests.support.commands import run


@pytest.fixture
def config(api_server):
    return yamltext.load_all(api_server.kubeconfig.read_text())[0]


@pytest.fixture
def token(config):
    return config["users"][0]["user"]["token"]


def write(path, config, user=None):
    if user is not None:
        config = config | {"users": [{"name": config["users"][0]["name"], "user": user}]}
    path.write_text(yamltext.dump_all([config]))
    return path


def plugin(script):
    command = {"command": sys.executable, "args": ["-c", script]}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}}


def printing(status):
    reply = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": status,
    }
    return f"print({json.dumps(reply)!r})"


async def works(credentials):
    async with connect(credentials, "test") as client:
        return (await client.get(NAMESPACES, "default")).name == "default"


async def test_the_first_file_to_name_a_context_wins(config, tmp_path, monkeypatch):
    other = {
        "current-context": "other",
        "contexts": [{"name": "other", "context": {"cluster": "other"}}],
        "clusters": [{"name": "other", "cluster": {"server": "https://127.0.0.1:1"}}],
    }
    (tmp_path / "empty").touch()
    files = [
        tmp_path / "missing",
        tmp_path / "empty",
        write(tmp_path / "a", config),
        write(tmp_path / "b", other),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert await works(Credentials())
    assert (await Credentials(context="other").current()).server == "https://127.0.0.1:1"


async def test_a_rotated_token_file_is_read_again_on_401(config, token, tmp_path):
    (tmp_path / "token").write_text("expired\n")
    made = Credentials(write(tmp_path / "config", config, {"tokenFile": "token"}))
    with pytest.raises(errors.Unauthorized):
        await works(made)
    (tmp_path / "token").write_text(f"{token}\n")
    assert await works(made)


async def test_a_client_certificate(api_server, config, tmp_path):
    pair = api_server.authority.issue("someone", "system:masters")
    user = {"client-certificate": str(pair.certificate), "client-key": str(pair.key)}
    assert await works(Credentials(write(tmp_path / "files", config, user)))
    status = {
        "clientCertificateData": pair.certificate.read_text(),
        "clientKeyData": pair.key.read_text(),
    }
    assert await works(Credentials(write(tmp_path / "plugin", config, plugin(printing(status)))))


@pytest.mark.parametrize(
    ("expiry", "once"), [("2999-01-01T00:00:00Z", True), ("2000-01-01T00:00:00Z", False)]
)
async def test_a_plugin_runs_again_only_when_its_token_expires(
    config, token, tmp_path, expiry, once
):
    runs = tmp_path / "runs"
    script = f"open({str(runs)!r}, 'a').write('x');" + printing(
        {"token": token, "expirationTimestamp": expiry}
    )
    assert await works(Credentials(write(tmp_path / "config", config, plugin(script))))
    assert (runs.read_text() == "x") == once


async def test_a_failed_plugin_is_an_error_and_not_an_anonymous_request(config, tmp_path, capfd):
    path = write(tmp_path / "config", config, plugin("raise SystemExit('please log in')"))
    with pytest.raises(errors.NoCredentials, match=r"plugin.*exit code 1"):
        await works(Credentials(path))
    assert "please log in" in capfd.readouterr().err


async def test_impersonation_is_honoured(config, token, tmp_path):
    with pytest.raises(errors.Forbidden, match="viewer"):
        await works(
            Credentials(write(tmp_path / "config", config, {"token": token, "as": "viewer"}))
        )


async def test_the_api_server_takes_us_for_the_same_user_as_kubectl(
    kube_bin, config, token, tmp_path
):
    extra = {"example.com/team": ["a", "b"]}
    user = {"token": token, "as": "ann", "as-uid": "7", "as-groups": ["x"], "as-user-extra": extra}
    path = write(tmp_path / "config", config, user)
    theirs = await run(kube_bin / "kubectl", f"--kubeconfig={path}", "auth", "whoami", "-ojson")
    ours = await who_am_i(Credentials(path))
    assert ours == json.loads(theirs.out)["status"]["userInfo"]
    assert (ours["username"], ours["uid"], ours["extra"]) == ("ann", "7", extra)


async def test_the_servers_certificate_is_checked(config, tmp_path):
    config["clusters"][0]["cluster"]["tls-server-name"] = "elsewhere.test"
    with pytest.raises(errors.OutcomeUnknown, match="certificate"):
        await works(Credentials(write(tmp_path / "config", config)))


async def test_inside_a_pod(api_server, token, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(token)
    (tmp_path / "namespace").write_text("ours")
    (tmp_path / "ca.crt").write_bytes(api_server.authority.pair.certificate.read_bytes())
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api_server.port))
    for listed in (tmp_path / "missing", os.devnull):
        monkeypatch.setenv("KUBECONFIG", str(listed))
        assert await works(Credentials())
        assert Credentials().pod_namespace == "ours"


async def test_a_running_process_does_not_follow_a_switch_of_context(config, tmp_path):
    made = Credentials(write(tmp_path / "config", config))
    first = await made.current()
    write(tmp_path / "config", config | {"current-context": "other"})
    assert (await made.renew(first)).server == first.server


async def test_a_broken_kubeconfig_is_named_and_its_secrets_are_not(config, token, tmp_path):
    whole = yamltext.dump_all([config])
    for text in (whole.replace(token, f'"{token}'), whole.replace("server:", "sever:"), token):
        (tmp_path / "config").write_text(text)
        with pytest.raises(errors.NoCredentials, match="kubeconfig") as refusal:
            await works(Credentials(tmp_path / "config"))
        assert token not in str(refusal.value)
