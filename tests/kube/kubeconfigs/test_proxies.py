import asyncio
from urllib.parse import quote

import pytest
import uvloop
from yarl import URL

from elbowroom.kube import errors, proxies
from elbowroom.kube.credentials import Credentials
from tests.kube.kubeconfigs.certificates import Certificate
from tests.kube.kubeconfigs.clients import SECRET, who_am_i
from tests.kube.kubeconfigs.servers import NAME, Proxy
from tests.support import commands

SCHEMES = ["http", "https", "socks5"]
LOGIN = ("ann@corp", f"{SECRET}:/#")

# The server, NO_PROXY, and whether the request then goes to the proxy.
NO_PROXY = [
    ("api.cluster.invalid", "", True),
    ("api.cluster.invalid", "*", False),
    ("api.cluster.invalid", "other.invalid, * ", False),
    ("api.cluster.invalid", "cluster.invalid", False),
    ("api.cluster.invalid", ".cluster.invalid", False),
    ("api.cluster.invalid", "*.cluster.invalid", False),
    ("API.cluster.invalid", ",, api.CLUSTER.invalid ,", False),
    ("cluster.invalid", ".cluster.invalid", True),
    ("cluster.invalid", "*.cluster.invalid", True),
    ("mycluster.invalid", "cluster.invalid", True),
    ("mycluster.invalid", "*cluster.invalid", True),
    ("api.cluster.invalid", "other.invalid cluster.invalid", True),
    ("api.cluster.invalid", "https://api.cluster.invalid", True),
    ("api.cluster.invalid:6443", "api.cluster.invalid:6443", False),
    ("api.cluster.invalid:6443", "api.cluster.invalid:443", True),
    ("api.cluster.invalid", "api.cluster.invalid:443", False),
    ("api.cluster.invalid", ":443,.", True),
    ("api.zürich.invalid", "zürich.invalid", False),
    ("192.0.2.1", "192.0.2.1", False),
    ("192.0.2.1", "192.0.2.0/24", False),
    ("192.0.2.1", "192.0.2.77/24", False),
    ("192.0.2.1", "192.0.2.128/25,2001:db8::/32,192.0.2.0/99", True),
    ("192.0.2.1", "192.0.2.0/255.255.255.0", True),
    ("192.0.2.1", "192.0.2.*,2.1", True),
    ("192.0.2.1:6443", "192.0.2.1:6443", False),
    ("192.0.2.1:6443", "192.0.2.1:443", True),
    ("[::ffff:192.0.2.1]", "192.0.2.0/24", False),
    ("[2001:db8::1]", "2001:db8::/32", False),
    ("[2001:db8::1]", "2001:DB8:0::1", False),
    ("[2001:db8::1]:6443", "[2001:db8::1]:6443", False),
    ("[2001:db8::1]:6443", "[2001:db8::1]:443", True),
    ("localhost", "", False),
    ("127.8.8.8", "", False),
    ("[::1]", "", False),
    ("127.cluster.invalid", "", True),
]
PROXY = "127.0.0.1:3128"
ENVIRONMENTS = [
    *((f"https://{a}", {"HTTPS_PROXY": PROXY, "NO_PROXY": b}, c) for a, b, c in NO_PROXY),
    (f"https://{NAME}", {"https_proxy": PROXY}, True),
    (f"https://{NAME}", {"HTTPS_PROXY": "", "https_proxy": PROXY}, True),
    (f"https://{NAME}", {"HTTPS_PROXY": PROXY, "https_proxy": "127.0.0.1:1"}, True),
    (f"https://{NAME}", {"HTTPS_PROXY": PROXY, "no_proxy": NAME}, False),
    (f"https://{NAME}", {"HTTPS_PROXY": PROXY, "NO_PROXY": "other", "no_proxy": NAME}, True),
    (f"https://{NAME}", {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, False),
    (f"http://{NAME}", {"HTTP_PROXY": PROXY}, True),
    (f"http://{NAME}", {"HTTPS_PROXY": PROXY}, False),
]


@pytest.mark.parametrize(("url", "environment", "proxied"), ENVIRONMENTS, ids=str)
def test_the_proxy_that_the_environment_chooses(url, environment, proxied):
    expected = URL(f"http://{PROXY}") if proxied else None
    assert proxies.from_environment(URL(url), environment) == expected


@pytest.mark.root
async def test_kubectl_chooses_the_same(clients):
    """In a network namespace with no interface up, where its error tells what it would dial."""
    for url, environment, proxied in ENVIRONMENTS:
        command = (
            clients.kubectl,
            f"--kubeconfig={clients.write({'server': url})}",
            "auth",
            "whoami",
        )
        # Go's own resolver, which asks no daemon of the host.
        environment = environment | {"GODEBUG": "netdns=go"}
        result = await commands.run("unshare", "--net", *command, env=environment)
        assert "dial tcp" in result.err
        assert (f"proxyconnect tcp: dial tcp {PROXY}" in result.err) == proxied, (url, environment)


def with_login(scheme, proxy, login=LOGIN):
    return f"{scheme}://{':'.join(quote(each, safe='') for each in login)}@{proxy.address}"


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_proxy_url_goes_before_the_environment(clients, server, scheme, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "*")
    async with Proxy(scheme, server.tls) as proxy:
        clients.write({"proxy-url": f"{scheme}://{proxy.address}"})
        await clients.agree()
    assert proxy.asked == ["127.0.0.1"] * 2


@pytest.mark.parametrize("scheme", [*SCHEMES, "socks5h"])
@pytest.mark.parametrize("tls", [True, False])
async def test_a_proxy_of_the_environment_gets_its_password_and_resolves_the_name(
    clients, server, scheme, tls, monkeypatch, tmp_path
):
    (tmp_path / "system.pem").write_bytes(server.authority.pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
    url = f"https://{NAME}:{server.port}" if tls else f"http://{NAME}:{server.plain_port}"
    login = LOGIN if scheme.startswith("socks") else ("zoë", "pä:ss")
    async with Proxy(scheme, server.tls, login) as proxy:
        monkeypatch.setenv("HTTPS_PROXY" if tls else "HTTP_PROXY", with_login(scheme, proxy, login))
        clients.write({"server": url})
        await clients.agree()
    assert proxy.asked == [NAME] * 2


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_the_server_is_checked_through_a_proxy(clients, server, scheme):
    server.present(Certificate("server", server.authority, [NAME]))
    ann = Certificate("ann", server.authority, [])
    async with Proxy(scheme, server.tls) as proxy:
        cluster = {"proxy-url": f"{scheme}://{proxy.address}"}
        clients.write(cluster)
        await clients.both_refuse("mismatch")
        clients.write(cluster | {"tls-server-name": NAME}, ann.as_user())
        assert (await clients.agree()).certificate == "ann"


async def test_an_https_proxy_is_checked_against_its_own_name_unlike_in_kubectl(clients, server):
    server.present(Certificate("server", server.authority, [NAME]))
    async with Proxy("https", server.tls) as proxy:
        clients.write({"proxy-url": f"https://{proxy.address}", "tls-server-name": NAME})
        assert (await clients.run_kubectl()).code == 0
        with pytest.raises(errors.OutcomeUnknown, match=r"not valid for '127\.0\.0\.1'"):
            await who_am_i(Credentials(clients.file))


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_a_proxy_that_refuses_or_is_down_is_named(clients, server, scheme):
    async with Proxy(scheme, server.tls, ("ann", "other")) as proxy:
        clients.write({"proxy-url": with_login(scheme, proxy)})
        await clients.both_refuse(f"proxy {scheme}://{proxy.address}: .*[Aa]uthentication")
    await clients.both_refuse(f"proxy {scheme}://{proxy.address}: connection refused")


@pytest.mark.parametrize(
    "url", [f"socks4://a:{SECRET}@127.0.0.1:1", f"http://a:{SECRET}#@b", "socks5://a:ä@127.0.0.1:1"]
)
async def test_an_unusable_proxy_url_is_named(clients, url):
    clients.write({"proxy-url": url})
    await clients.both_refuse("proxy-url")


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_on_the_operators_event_loop(clients, server, scheme):
    async with Proxy(scheme, server.tls) as proxy:
        file = clients.write({"proxy-url": f"{scheme}://{proxy.address}"})
        await asyncio.to_thread(uvloop.run, who_am_i(Credentials(file)))
    assert (len(proxy.asked), len(server.seen)) == (1, 1)
