from elbowroom.cli.connecting import with_client
from elbowroom.cli.options import ClusterFlags
from elbowroom.kube import yamltext


def test_a_result_is_never_rendered_as_text(tmp_path):
    rendered = []

    class Large:
        def __repr__(self):
            rendered.append(self)
            return "large"

    async def act(_):
        return Large()

    cluster = {"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "a", "cluster": cluster}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
    }
    (file := tmp_path / "kubeconfig").write_text(yamltext.dump_all([config]))
    assert isinstance(with_client(ClusterFlags(file, "a"), act), Large)
    assert not rendered
