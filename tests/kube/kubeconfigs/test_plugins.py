import asyncio
import json
import os
import pty
import shlex

import pytest
import uvloop

from elbowroom.kube import errors
from elbowroom.kube.credentials import Credentials
from elbowroom.sandbox.processes import python_module
from tests.kube.kubeconfigs.certificates import Certificate
from tests.kube.kubeconfigs.clients import SECRET, who_am_i
from tests.kube.kubeconfigs.servers import NAME, Proxy
from tests.support.waiting import eventually

V1 = "client.authentication.k8s.io/v1"


def plugin(script, **fields):
    given = {"command": "sh", "args": ["-c", script], "interactiveMode": "IfAvailable"}
    return {"exec": {"apiVersion": V1} | given | fields}


def printing(api_version=V1, **status):
    reply = {"apiVersion": api_version, "kind": "ExecCredential", "status": status}
    return f"printf %s {shlex.quote(json.dumps(reply))}"


def certificate_of(name, server):
    made = Certificate(name, server.authority, [])
    return {"clientCertificateData": made.pem.decode(), "clientKeyData": made.key_pem().decode()}


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")


@pytest.fixture
def log(tmp_path):
    """The lines that a plugin has appended to `log` in the working directory."""
    file = tmp_path / "working/log"
    return lambda: list(filter(None, file.read_text().splitlines())) if file.exists() else []


async def test_a_plugin_gives_a_token_and_a_certificate(clients, server):
    clients.write(user=plugin(printing(token="t", **certificate_of("ann", server))))
    seen = await clients.agree()
    assert (seen.authorization, seen.certificate) == ("Bearer t", "ann")


async def test_v1beta1_needs_no_interactive_mode_and_may_print_yaml(clients):
    version = f"{V1}beta1"
    script = f"printf 'kind: ExecCredential\\napiVersion: {version}\\nstatus:\\n  token: t'"
    clients.write(user=plugin(script, apiVersion=version, interactiveMode=None, env=None))
    assert (await clients.agree()).authorization == "Bearer t"


async def test_a_command_is_relative_to_the_kubeconfig_and_gets_its_environment(
    clients, tmp_path, log, monkeypatch
):
    monkeypatch.setenv("INHERITED", "a")
    monkeypatch.setenv("REPLACED", "b")
    script = f'#!/bin/sh\necho "$INHERITED,$REPLACED,$1,$#" >> log\n{printing(token="t")}'
    (tmp_path / "login").write_text(script)
    (tmp_path / "login").chmod(0o700)
    env = [{"name": "REPLACED", "value": ""}]
    clients.write(user=plugin("", command="./login", args=["$HOME x"], env=env))
    await clients.agree()
    assert log() == ["a,,$HOME x,1"] * 2


async def test_a_bare_command_is_found_on_our_own_path(clients):
    clients.write(user=plugin(printing(token="t"), env=[{"name": "PATH", "value": os.devnull}]))
    await clients.agree()


@pytest.mark.parametrize("provided", [False, True])
async def test_the_plugin_is_told_what_kubectl_tells_it(clients, server, tmp_path, log, provided):
    (tmp_path / "ca").write_bytes(server.authority.pem)
    script = f'echo "$KUBERNETES_EXEC_INFO" >> log; {printing(token="t")}'
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    async with Proxy("http", None) as proxy:
        cluster = {
            "certificate-authority-data": None,
            "certificate-authority": "ca",
            "tls-server-name": NAME,
            "proxy-url": f"http://{proxy.address}",
            "extensions": [extension],
        }
        clients.write(cluster, plugin(script, provideClusterInfo=provided))
        await clients.agree()
    theirs, ours = map(json.loads, log())
    assert ours == theirs
    assert ("cluster" in ours["spec"]) == provided


async def test_other_credentials_go_before_the_plugin(clients, server):
    for user in ({"token": "t"}, Certificate("ann", server.authority, []).as_user()):
        clients.write(user=user | plugin("exit 1"))
        await clients.agree()


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (plugin(f"echo {SECRET}; exit 3"), "plugin sh failed with exit code 3"),
        (plugin(f"echo {SECRET}"), "did not print an ExecCredential"),
        (plugin("true"), "did not print an ExecCredential"),
        (plugin(printing()), "neither a token nor a client certificate"),
        (plugin(printing(token=SECRET, clientKeyData="k")), "only one of"),
        (plugin(printing(f"{V1}beta1", token=SECRET)), "printed apiVersion"),
        (plugin(printing(token=SECRET), interactiveMode="Always"), "not a terminal"),
        (plugin("", command="no-such-login", installHint="Get\nit.\x1b"), r"installed\. Get it\.$"),
        (plugin("", command="./kubeconfig"), "cannot start.*Permission denied"),
    ],
)
async def test_a_plugin_that_fails_is_named(clients, user, cause):
    clients.write(user=user)
    await clients.both_refuse(cause)


@pytest.mark.parametrize(("mode", "answer"), [("IfAvailable", "1234"), ("Never", "")])
async def test_a_prompt_is_seen_and_answered_while_the_output_goes_to_a_pipe(
    clients, log, mode, answer
):
    script = 'echo "Code?" >&2; read code; echo "$code$KUBERNETES_EXEC_INFO" >> log; exit 1'
    file = clients.write(user=plugin(script, interactiveMode=mode))
    for command in ([clients.kubectl, "auth", "whoami"], python_module("elbowroom", "status")):
        keyboard, terminal = pty.openpty()
        with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(
                *command, f"--kubeconfig={file}", stdin=stdin, stdout=pipe, stderr=pipe
            )
            assert await process.stderr.readline() == b"Code?\n"
            keys.write(b"1234\n")
            out, err = await process.communicate()
        assert (out, b"failed with exit code 1" in err) == (b"", True)
    for line in log():
        typed, _, request = line.partition("{")
        assert (typed, json.loads("{" + request)["spec"]["interactive"]) == (answer, bool(answer))
    assert len(log()) == 2


async def test_an_expired_certificate_of_a_plugin_is_replaced(clients, server, log):
    first = printing(**certificate_of("first", server), expirationTimestamp="2000-01-01T00:00:00Z")
    second = printing(**certificate_of("second", server))
    script = f"if [ -e log ]; then {second}; else {first}; fi; echo ran >> log"
    made = Credentials(clients.write(user=plugin(script)))
    for _ in range(3):
        await who_am_i(made)
    assert [each.certificate for each in server.seen] == ["first", "second", "second"]
    assert len(log()) == 2


async def test_gos_zero_time_means_that_a_token_does_not_expire(clients, log):
    script = printing(token="t", expirationTimestamp="0001-01-01T00:00:00Z")
    clients.write(user=plugin(f"echo ran >> log; {script}"))
    assert (await clients.run_kubectl()).code == 0
    assert len(log()) == 1
    made = Credentials(clients.file)
    for _ in range(2):
        await who_am_i(made)
    assert len(log()) == 2


async def test_a_refused_token_runs_the_plugin_again(clients, server):
    server.refused_tokens.add("old")
    script = f"if [ -e log ]; then {printing(token='new')}; else {printing(token='old')}; fi; >log"
    await asyncio.to_thread(uvloop.run, who_am_i(Credentials(clients.write(user=plugin(script)))))
    assert [each.authorization for each in server.seen] == ["Bearer new"]


async def test_requests_share_one_login_which_outlives_one_that_gives_up(clients, log):
    os.mkfifo("answer")
    made = Credentials(clients.write(user=plugin("echo ran >> log; read x < answer; exit 1")))
    first, *others = (asyncio.create_task(made.current()) for _ in range(3))
    await eventually(log)
    first.cancel()
    await asyncio.to_thread(lambda: os.close(os.open("answer", os.O_WRONLY)))
    for each in others:
        with pytest.raises(errors.NoCredentials, match="exit code 1"):
            await each
    assert log() == ["ran"]
