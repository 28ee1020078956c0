"""Finds and merges kubeconfig files by kubectl's rules: the first file to set an entry wins."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import field

from elbowroom.kube import documents, meta
from elbowroom.kube.errors import BadInput, NoCredentials
from elbowroom.kube.manifests import field_error
from elbowroom.kube.meta import Json

T = TypeVar("T")

_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Redacted(msgspec.Struct, rename="kebab"):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class NamedExtension(_Redacted):
    name: str = ""
    extension: Any = None


class KubeconfigCluster(_Redacted):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[NamedExtension] = []


class ExecEnvVar(_Redacted):
    name: str
    value: str = ""


class ExecConfig(_Redacted, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[ExecEnvVar] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] = ""


class AuthProvider(_Redacted):
    name: str
    config: dict[str, str] = {}


class User(_Redacted):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: ExecConfig | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _NamedEntry(msgspec.Struct):
    name: str = ""
    cluster: Json = {}
    user: Json = {}
    context: Json = {}


class _Kubeconfig(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_NamedEntry] = []
    users: list[_NamedEntry] = []
    contexts: list[_NamedEntry] = []


@dataclass(frozen=True)
class Context:
    name: str
    cluster: KubeconfigCluster
    user: User
    user_name: str = ""
    # The file that holds the user, if one does.
    user_file: Path | None = None
    namespace: str = ""


class NoContexts(NoCredentials):
    """The kubeconfig has no context, or one with neither a cluster nor a user."""


def find_files(explicit: Path | None) -> list[Path]:
    if explicit:
        if not explicit.exists():
            raise NoCredentials(f"kubeconfig {explicit} does not exist")
        return [explicit]
    paths = [Path(each).expanduser() for each in search_path().split(os.pathsep) if each]
    return [path for path in paths if path.exists()]


def search_path() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def load_context(paths: list[Path], name: str | None) -> Context:
    if not paths:
        raise NoContexts(f"no kubeconfig at {search_path()}: pass --kubeconfig or set KUBECONFIG")
    return _merge([(path, read_document(path)) for path in paths], name)


def inline_context(data: bytes, where: str) -> Context:
    """Return the current context of a kubeconfig that someone else may have written.

    It may not make this process run a command, or send one of its own files to a server.
    """
    try:
        [document] = documents.parse(data)
    except (BadInput, ValueError):
        # The parser's message can quote a key.
        raise NoCredentials(f"kubeconfig {where} is not one YAML or JSON document") from None
    if not isinstance(document, dict):
        raise NoCredentials(f"kubeconfig {where} is not a mapping: is it base64-encoded twice?")
    if not document.get("current-context"):
        raise NoCredentials(f"kubeconfig {where} has no current-context: set one")
    context = _merge([(Path(where), document)], None)
    user = context.user
    for key, value in (
        ("exec", user.exec),
        ("auth-provider", user.auth_provider),
        ("tokenFile", user.token_file),
        ("client-certificate", user.client_certificate),
        ("client-key", user.client_key),
        ("certificate-authority", context.cluster.certificate_authority),
    ):
        if value:
            raise NoCredentials(
                f"kubeconfig {where} has `{key}`, but may name no command or file: give it a token,"
                " or client-certificate-data and client-key-data, and certificate-authority-data"
            )
    return context


def _merge(loaded: list[tuple[Path, Any]], name: str | None) -> Context:
    paths = [path for path, _ in loaded]
    clusters: dict[str, tuple[Json, Path]] = {}
    users: dict[str, tuple[Json, Path]] = {}
    contexts: dict[str, Json] = {}
    for path, document in loaded:
        file = _convert(document, _Kubeconfig, path)
        name = name or file.current_context
        for entry in file.clusters:
            clusters.setdefault(entry.name, (entry.cluster, path))
        for entry in file.users:
            users.setdefault(entry.name, (entry.user, path))
        for entry in file.contexts:
            contexts.setdefault(entry.name, entry.context)
    source = "kubeconfig " + os.pathsep.join(map(str, paths))
    if not name and not contexts:
        raise NoContexts(f"{source} is empty, or holds no context")
    if not name:
        raise NoCredentials(f"{source} has no current-context: pass --context")
    if name not in contexts:
        known = ", ".join(contexts) or "none"
        raise NoCredentials(f"{source} has no context {name!r} (it has: {known})")
    fields, path = clusters.get(str(contexts[name].get("cluster", "")), ({}, paths[0]))
    cluster = _convert(_resolve_paths(fields, path), KubeconfigCluster, path, "cluster")
    user_name = str(contexts[name].get("user", ""))
    if not cluster.server:
        error_type = NoCredentials if user_name or contexts[name].get("cluster") else NoContexts
        raise error_type(f"{source} names no server for context {name!r}")
    namespace = str(contexts[name].get("namespace") or "")
    if user_name in users:
        fields, path = users[user_name]
        user = _convert(_resolve_paths(fields, path), User, path, "user")
        return Context(name, cluster, user, user_name, path, namespace)
    # A server without TLS, such as `kubectl proxy`, gets no credentials anyway.
    if user_name and not cluster.server.startswith("http://"):
        raise NoCredentials(f"{source} has no user {user_name!r}, which context {name!r} names")
    return Context(name, cluster, User(), namespace=namespace)


def read_document(path: Path) -> Any:
    try:
        found = documents.parse(documents.read_bytes(path))
    except BadInput as error:
        raise NoCredentials(f"kubeconfig {path}: {error}") from None
    return found[0] if found else {}


def _convert(value: object, type: type[T], path: Path, root: str = "") -> T:
    try:
        return meta.convert(value, type)
    except msgspec.ValidationError as error:
        raise NoCredentials(f"kubeconfig {path}: {field_error(error, root)}") from None


def _resolve_paths(entry: Json, path: Path) -> Json:
    """Make the entry's paths absolute, from the kubeconfig's folder. `..` ignores symlinks."""

    def resolve(name: str) -> str:
        return name if Path(name).is_absolute() else os.path.normpath(path.absolute().parent / name)

    entry = entry | {key: resolve(str(entry[key])) for key in _FILE_FIELDS if entry.get(key)}
    plugin = entry.get("exec")
    if isinstance(plugin, dict) and os.sep in str(plugin.get("command", "")):
        entry["exec"] = plugin | {"command": resolve(str(plugin["command"]))}
    return entry
