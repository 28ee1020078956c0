"""Loads credentials from a kubeconfig or a pod's service account, and renews them."""

import asyncio
import contextlib
import os
import re
import ssl
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

import structlog
from yarl import URL

from elbowroom.kube import exec_plugin, kubeconfig, oidc, proxies, tls
from elbowroom.kube.connections import Route, basic_auth, http_url
from elbowroom.kube.errors import BadInput, Failure, NoCredentials
from elbowroom.kube.kubeconfig import Context, KubeconfigCluster, User

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_FILES_SECONDS = 60
# What the name of an HTTP header may hold besides letters and digits.
_HEADER_NAME_SYMBOLS = "!#$&'*+-.^_`|~"
_PLUGIN_FOR_PROVIDER = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin"}
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

log = structlog.get_logger()


class _ServerChanged(BadInput):
    pass


@dataclass(frozen=True)
class RestConfig:
    route: Route
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    expires_at: float

    @property
    def server(self) -> str:
        return self.route.server


@dataclass(frozen=True)
class _Login:
    tls: tls.TlsSettings
    expires_at: float
    authorization: str = field(default="", repr=False)


class Credentials:
    def __init__(
        self, kubeconfig_file: Path | None = None, context: str | Context | None = None
    ) -> None:
        """`context` is the name of one, or one that has been read already and has no file."""
        self._files, self._context = (
            ([], context) if isinstance(context, Context) else _find(kubeconfig_file, context)
        )
        self._config: RestConfig | None = None
        self._tls: dict[tls.TlsSettings, ssl.SSLContext] = {}
        self._loading: asyncio.Task[RestConfig] | None = None

    @property
    def context_name(self) -> str:
        return self._context.name

    @property
    def namespace(self) -> str:
        """The namespace that kubectl would use without --namespace."""
        return self._context.namespace or self.pod_namespace or "default"

    @property
    def pod_namespace(self) -> str | None:
        """The namespace of our pod, if its service account is in use."""
        file = SERVICE_ACCOUNT / "namespace"
        return file.read_text().strip() if not self._files and file.exists() else None

    async def current(self) -> RestConfig:
        if self._config and time.time() < self._config.expires_at:
            return self._config
        return await self.renew(self._config)

    async def renew(self, stale: RestConfig | None) -> RestConfig:
        """Reload the credentials, only once however many requests report `stale`."""
        if self._config and self._config is not stale:
            return self._config
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._load(reload=self._loading is not None))
            # Retrieve the error, or asyncio logs it when every waiting request has been cancelled.
            self._loading.add_done_callback(lambda task: task.cancelled() or task.exception())
        # A request that gives up must not end a login that the user is in the middle of.
        return await asyncio.shield(self._loading)

    async def _load(self, reload: bool) -> RestConfig:
        # The context is loaded by name, so `kubectl config use-context` does not move a running
        # process. As in kubectl, the last one stays if the kubeconfig was a pipe or is gone.
        if reload and self._files and not any(file.is_fifo() for file in self._files):
            with contextlib.suppress(NoCredentials):
                self._context = await asyncio.to_thread(
                    kubeconfig.load_context, self._files, self._context.name
                )
        try:
            self._config = await self._config_for(self._context)
        except Failure as error:
            user = self._context.user
            if not self._config or user.exec or user.auth_provider or type(error) is _ServerChanged:
                raise NoCredentials(f"context {self._context.name!r}: {error}") from None
            # A token, or a certificate and its key, may be halfway through being replaced.
            log.warning("keeping the last credentials", cause=str(error))
            self._config = replace(self._config, expires_at=_next_reread())
        return self._config

    async def _config_for(self, context: Context) -> RestConfig:
        cluster, url = context.cluster, _server_url(context)
        server = str(url.with_user(None)).rstrip("/")
        if self._config and self._config.server != server:
            raise _ServerChanged("the kubeconfig now names another server: restart to use it")
        if cluster.proxy_url:
            proxy: URL | None = proxies.parse(cluster.proxy_url, "proxy-url")
        else:
            proxy = proxies.from_environment(url, os.environ)
        headers = _impersonation(context.user)
        # Like kubectl, send no credentials without TLS.
        secure = url.scheme == "https"
        login = await _log_in(context) if secure else _Login(tls.TlsSettings(), _next_reread())
        if url.user:
            headers.append(("Authorization", basic_auth(url.user, url.password or "")))
        elif login.authorization:
            headers.append(("Authorization", login.authorization))
        if cluster.disable_compression:
            headers.append(("Accept-Encoding", "identity"))
        for name, value in headers:
            if _NOT_IN_A_HEADER.search(value):
                raise BadInput(f"the {name} header would hold a control character")
        # Connections are pooled by TLS context, so reuse it while the certificates are the same.
        if login.tls not in self._tls:
            self._tls = {login.tls: await asyncio.to_thread(tls.client_context, login.tls)}
        route = Route(server, self._tls[login.tls], cluster.tls_server_name or None, proxy)
        return RestConfig(route, tuple(headers), login.expires_at)


def _find(kubeconfig_file: Path | None, context: str | None) -> tuple[list[Path], Context]:
    files = kubeconfig.find_files(kubeconfig_file)
    try:
        return files, kubeconfig.load_context(files, context)
    except kubeconfig.NoContexts:
        if kubeconfig_file or context or not os.environ.get("KUBERNETES_SERVICE_HOST"):
            raise
        return [], _in_cluster()


def _in_cluster() -> Context:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = KubeconfigCluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"))
    return Context("in-cluster", cluster, User(token_file=str(SERVICE_ACCOUNT / "token")))


def _server_url(context: Context) -> URL:
    cluster, server = context.cluster, context.cluster.server
    if "://" not in server:
        authority = cluster.certificate_authority or cluster.certificate_authority_data
        needs_tls = authority or cluster.insecure_skip_tls_verify or context.user != User()
        server = f"{'https' if needs_tls else 'http'}://{server}"
    if (url := http_url(server)) is None:
        raise BadInput("the cluster's server is not an https:// or http:// URL")
    # This drops the query and the fragment too.
    return url.with_path(re.sub("/+", "/", url.raw_path), encoded=True)


async def _log_in(context: Context) -> _Login:
    """Return the user's credentials. A token, password or certificate precedes an exec plugin."""
    user = context.user
    login = await asyncio.to_thread(_from_files, context.cluster, user)
    if user.exec and not login.authorization and login.tls.certificate is None:
        status = await exec_plugin.run(user.exec, context.cluster, login.tls.authorities)
        certificate = status.client_certificate_data.encode() or None
        key = status.client_key_data.encode() or None
        settings = replace(login.tls, certificate=certificate, key=key)
        return _Login(settings, status.expires_at, _bearer(status.token))
    if (provider := user.auth_provider) and not login.authorization:
        if provider.name != "oidc":
            plugin = _PLUGIN_FOR_PROVIDER.get(provider.name, "a credential plugin")
            raise BadInput(f"auth-provider {provider.name!r} is not supported: use {plugin}")
        assert context.user_file
        token, expiry = await oidc.id_token(provider.config, context.user_name, context.user_file)
        return _Login(login.tls, min(expiry, login.expires_at), _bearer(token))
    return login


def _from_files(cluster: KubeconfigCluster, user: User) -> _Login:
    authorities = tls.inline_or_file(
        "certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority
    )
    certificate = tls.inline_or_file(
        "client-certificate", user.client_certificate_data, user.client_certificate
    )
    key = certificate and tls.inline_or_file("client-key", user.client_key_data, user.client_key)
    settings = tls.TlsSettings(authorities, cluster.insecure_skip_tls_verify, certificate, key)
    password = basic_auth(user.username, user.password) if user.username else ""
    return _Login(settings, _next_reread(), _bearer(_token(user)) or password)


def _token(user: User) -> str:
    """Return the content of the tokenFile, or the inline token while that file cannot be read."""
    if not user.token_file:
        return user.token
    try:
        token = Path(user.token_file).read_text("utf-8-sig").strip()
        problem = "the file is empty"
    except (OSError, ValueError) as error:
        token, problem = "", getattr(error, "strerror", "the file is not UTF-8")
    if not (token or user.token):
        raise BadInput(f"tokenFile {user.token_file}: {problem}")
    return token or user.token


def _bearer(token: str) -> str:
    return f"Bearer {token.strip()}" if token else ""


def _next_reread() -> float:
    return time.time() + _REREAD_FILES_SECONDS


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        name = f"Impersonate-Extra-{quote(key, safe=_HEADER_NAME_SYMBOLS)}"
        headers += [(name, value) for value in values]
    if headers and not user.as_user:
        raise BadInput("as-uid, as-groups and as-user-extra need a user name in `as`")
    return [("Impersonate-User", user.as_user), *headers] if user.as_user else []
