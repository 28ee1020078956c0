"""Where the settings come from, the server's URL, and the credentials that the file holds."""

import asyncio
import json
import os
from pathlib import Path

import pytest
import yaml

from elbowroom.kube import credentials, errors, yamltext
from elbowroom.kube.connections import basic_auth
from elbowroom.kube.credentials import Credentials
from tests.kube.kubeconfigs.certificates import Certificate
from tests.kube.kubeconfigs.clients import SECRET, kubeconfig, who_am_i
from tests.support import commands


def save(path, config):
    path.parent.mkdir(exist_ok=True)
    path.write_text(yamltext.dump_all([config]))
    return path


async def test_each_file_of_a_list_adds_entries_with_paths_of_its_own(
    clients, server, tmp_path, monkeypatch
):
    config = kubeconfig({"server": server.url, "certificate-authority": "ca"}, {"tokenFile": "t"})
    later = kubeconfig({"server": "https://127.0.0.1:1"}, {"token": "later", "as": "later"})
    files = [
        save(tmp_path / "a/config", {"clusters": config["clusters"], "users": None}),
        tmp_path / "missing",
        os.devnull,
        save(tmp_path / "b/config", {"users": config["users"], "current-context": "it"}),
        save(tmp_path / "c/config", later | {"current-context": "other"}),
    ]
    (tmp_path / "a/ca").write_bytes(server.authority.pem)
    (tmp_path / "b/t").write_text("first\r\n")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["", *map(str, files)]))
    clients.file = None
    seen = await clients.agree()
    assert (seen.authorization, seen.impersonation) == ("Bearer first", [])


async def test_a_relative_path_starts_at_the_link_to_the_folder(clients, tmp_path):
    (tmp_path / "real/kube").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/kube")
    (tmp_path / "token").write_text("beside the link")
    clients.file = tmp_path / "link/config"
    clients.write(user={"tokenFile": "../token"})
    assert (await clients.agree()).authorization == "Bearer beside the link"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_saved_on_windows(clients, encoding):
    clients.file.write_text(clients.write().read_text(), encoding, newline="\r\n")
    await clients.agree()


async def test_json_with_empty_and_unknown_fields(clients):
    user = {"token": SECRET, "tokenFile": "", "exec": None, "as-groups": [], "later": 1}
    clients.file.write_text(json.dumps(clients.config({"proxy-url": ""}, user), indent="\t"))
    await clients.agree()


async def test_a_file_that_a_python_script_wrote(clients):
    """PyYAML tags bytes as binary, and under Python 2 it tagged text too."""
    text = yaml.safe_dump(clients.config(user={"token": SECRET.encode()}))
    clients.file.write_text(text.replace("server: ", "server: !!python/unicode "))
    assert (await clients.agree()).authorization == f"Bearer {SECRET}"


def test_an_empty_file_is_named(tmp_path):
    (tmp_path / "config").touch()
    with pytest.raises(errors.NoCredentials, match="config is empty"):
        Credentials(tmp_path / "config")


async def test_a_pipe_is_read_once_and_serves_for_good(clients, server):
    readable, writable = os.pipe()
    with os.fdopen(readable, "rb"):
        with os.fdopen(writable, "wb") as pipe:
            pipe.write(clients.write().read_bytes())
        made = Credentials(Path(f"/dev/fd/{readable}"))
        await made.renew(await made.current())
        await who_am_i(made)
    assert server.seen[0].authorization == f"Bearer {SECRET}"


async def test_a_named_pipe_is_not_opened_again(clients, tmp_path):
    """As `sops exec-file` makes one. Without a writer, a second open would wait for ever."""
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    made, _ = await asyncio.gather(
        asyncio.to_thread(Credentials, pipe),
        asyncio.to_thread(pipe.write_bytes, clients.write().read_bytes()),
    )
    first = await made.current()
    try:
        assert (await asyncio.wait_for(made.renew(first), 30)).headers == first.headers
    finally:
        os.close(os.open(pipe, os.O_RDWR))


async def test_the_last_credentials_serve_while_their_files_are_being_replaced(
    clients, server, tmp_path
):
    """As with client-go's cachingTokenSource, and its connections that stay open."""
    old, new = (Certificate(name, server.authority, []) for name in ("old", "new"))
    files = {"tokenFile": b"old", "client-certificate": old.pem, "client-key": old.key_pem()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    made = Credentials(clients.write(user={name: name for name in files}))
    await made.current()
    for name, content in (
        ("tokenFile", b""),
        ("client-certificate", new.pem),
        ("tokenFile", b"new"),
        ("client-key", new.key_pem()),
    ):
        (tmp_path / name).write_bytes(content)
        await made.renew(await made.current())
        await who_am_i(made)
    seen = [(each.authorization, each.certificate) for each in server.seen]
    assert seen == [("Bearer old", "old")] * 3 + [("Bearer new", "new")]


async def test_a_running_process_refuses_another_server(clients, server):
    made = Credentials(clients.write())
    first = await made.current()
    clients.write({"server": f"{server.url}/other"})
    with pytest.raises(errors.NoCredentials, match="another server: restart"):
        await made.renew(first)


async def test_in_a_pod_a_context_with_only_a_namespace_leaves_the_service_account(
    clients, server, tmp_path, monkeypatch
):
    """By client-go's DeferredLoadingClientConfig. kubectl reads that account from a fixed path."""
    monkeypatch.setenv("KUBECONFIG", str(clients.file))
    for change in (("set-context", "job", "--namespace=shop"), ("use-context", "job")):
        assert (await commands.run(clients.kubectl, "config", *change)).code == 0
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(errors.NoCredentials, match="names no server for context 'job'"):
        Credentials()
    (tmp_path / "token").write_text("the pod's")
    (tmp_path / "ca.crt").write_bytes(server.authority.pem)
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    await who_am_i(Credentials())
    assert server.seen[0].authorization == "Bearer the pod's"


@pytest.mark.parametrize(
    ("suffix", "prefix"),
    [("/", ""), ("//k8s/./clusters//c-1", "/k8s/clusters/c-1"), ("/a%20b/?x=1#y", "/a b")],
)
async def test_a_server_with_a_path(clients, server, suffix, prefix):
    clients.write({"server": server.url + suffix})
    assert (await clients.agree()).prefix == prefix


async def test_no_credentials_go_to_a_server_without_tls(clients, server):
    clients.write({"server": f"http://127.0.0.1:{server.plain_port}"}, {"token": "t", "as": "ann"})
    seen = await clients.agree()
    assert (seen.authorization, seen.impersonation) == (None, [("impersonate-user", "ann")])
    save(clients.file, yamltext.load_all(clients.file.read_text())[0] | {"users": []})
    await clients.agree()


async def test_a_server_with_no_scheme_gets_tls_only_if_there_is_a_use_for_it(clients, server):
    save(clients.file, kubeconfig({"server": f"127.0.0.1:{server.plain_port}"}, {}))
    await clients.agree()
    await who_am_i(Credentials(clients.write({"server": f"127.0.0.1:{server.port}"})))
    assert server.seen[-1].authorization == f"Bearer {SECRET}"


async def test_a_password_in_the_user_or_in_the_url(clients, server):
    clients.write(user={"username": "ann", "password": "pä:ss"})
    assert (await clients.agree()).authorization == basic_auth("ann", "pä:ss")
    clients.write({"server": f"https://bob:a%40b@127.0.0.1:{server.port}"})
    assert (await clients.agree()).authorization == "Basic Ym9iOmFAYg=="
    clients.write({"server": f"https://bob:{SECRET}@127.0.0.1:1"})
    await clients.both_refuse("connection refused")


async def test_a_token_file_goes_before_a_token(clients, tmp_path):
    clients.write(user={"token": "inline", "tokenFile": "token"})
    assert (await clients.agree()).authorization == "Bearer inline"
    (tmp_path / "token").write_text(" from-file\n")
    assert (await clients.agree()).authorization == "Bearer from-file"


async def test_impersonation(clients):
    extra = {"example.com/Team ä%": ["a", "b"], "scopes": ["view"]}
    user = {"token": "t", "as": "zoë", "as-uid": "7", "as-groups": ["x", "y\xa0\tz"]}
    clients.write(user=user | {"as-user-extra": extra})
    assert len((await clients.agree()).impersonation) == 7


@pytest.mark.parametrize("disabled", [False, True])
async def test_disable_compression(clients, disabled):
    clients.write({"disable-compression": disabled})
    assert (await clients.agree()).compression != disabled


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"tokenFile": "gone"}, "tokenFile .*gone: No such file"),
        ({"tokenFile": os.devnull}, "the file is empty"),
        ({"token": f"{SECRET}\nX: y"}, "control character"),
        ({"token": SECRET, "as-groups": ["viewers"]}, "need a user name"),
        ({"token": [SECRET]}, "user.token: Expected str"),
        ({"auth-provider": {"name": "gcp"}}, "gke-gcloud-auth-plugin"),
    ],
)
async def test_an_unusable_user_is_named(clients, user, cause):
    clients.write(user=user)
    await clients.both_refuse(cause)
