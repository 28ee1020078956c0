import json

import pytest

from elbowroom.kube.errors import NoCredentials
from elbowroom.kube.kubeconfig import inline_context


def kubeconfig(user=None, cluster=None):
    cluster = {"server": "https://127.0.0.1:1"} | (cluster or {})
    document = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": {"token": "hunter2"} | (user or {})}],
    }
    return json.dumps(document).encode()


def test_inline_credentials_are_read():
    context = inline_context(b"\xef\xbb\xbf" + kubeconfig() + b"\r\n", "in Secret a/b")
    assert (context.cluster.server, context.user.token) == ("https://127.0.0.1:1", "hunter2")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (kubeconfig({"exec": {"command": "true", "apiVersion": "v1"}}), "has `exec`"),
        (kubeconfig({"auth-provider": {"name": "oidc"}}), "has `auth-provider`"),
        (kubeconfig({"tokenFile": "token"}), "has `tokenFile`"),
        (kubeconfig({"client-certificate": "a.crt"}), "has `client-certificate`"),
        (kubeconfig({"client-key": "a.key"}), "has `client-key`"),
        (kubeconfig(cluster={"certificate-authority": "ca.crt"}), "has `certificate-authority`"),
        (kubeconfig({"token": ["hunter2"]}), "token"),
        (b"token: 'hunter2", "is not one YAML or JSON document"),
        (b"hunter2", "base64-encoded twice"),
        (kubeconfig().replace(b'"current-context": "a",', b""), "no current-context: set one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_command_a_file_or_bad_text_is_refused_and_no_secret_is_quoted(data, cause):
    with pytest.raises(NoCredentials, match=f"^kubeconfig in Secret a/b.*{cause}") as raised:
        inline_context(data, "in Secret a/b")
    assert "hunter2" not in str(raised.value)
