import json

import pytest

from elbowroom.kube import manifests
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import Node
from tests.support.ranges import node


def folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def names(path):
    return [each.name for each in manifests.read(path)]


def test_a_folder_is_read_in_order_at_any_depth(tmp_path):
    files = {
        "z.yml": node("d"),
        "b/c/d.json": node("c"),
        "a.yaml": node("b"),
        ".hidden/a.yaml": node("a"),
        "empty.yaml": "# Source: chart/templates/off.yaml\n---\n",
        "README.md": "# Nodes",
        "a.yaml.orig": node("old"),
        ".gitlab-ci.yml": "test: !reference [.setup, script]",
        ".git/a.yaml": node("old"),
    }
    assert names(folder(tmp_path, files)) == ["a", "b", "c", "d"]


def test_links_are_followed_and_each_file_is_read_once(tmp_path):
    folder(tmp_path, {"release/a.yaml": node("a"), "base/b.yaml": node("b")})
    for link, target in {"base": "../base", "loop": ".", "same.yaml": "a.yaml"}.items():
        (tmp_path / "release" / link).symlink_to(target)
    assert names(tmp_path / "release") == ["a", "b"]
    (tmp_path / "release/gone.yaml").symlink_to("nowhere")
    with pytest.raises(BadInput, match=r"^gone\.yaml: No such file"):
        names(tmp_path / "release")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("web/kustomization.yaml", "resources: [a.yaml]", "`kubectl kustomize`"),
        ("Chart.yaml", "apiVersion: v2\nname: web", "`helm template`"),
        ("values.yaml", "replicaCount: 50", "document 1 has no kind"),
        ("web/b.yaml", "a: 'b", "not valid YAML: line"),
    ],
)
def test_a_file_that_is_no_manifest_is_named(tmp_path, name, content, cause):
    with pytest.raises(BadInput, match=f"^{name}: .*{cause}"):
        names(folder(tmp_path, {"a.yaml": node("a"), name: content}))


def test_a_bad_field_names_the_file_inside(tmp_path):
    [found] = manifests.read(folder(tmp_path, {"x/a.yaml": node("a") | {"spec": 1}}))
    with pytest.raises(BadInput, match=r"^x/a\.yaml: Node a: spec: "):
        found.decode(Node)


def test_a_folder_without_objects_is_an_error(tmp_path):
    with pytest.raises(BadInput, match="no Kubernetes object"):
        names(folder(tmp_path, {"a.txt": node("a")}))
