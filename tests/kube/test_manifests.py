import gzip
import json

import pytest

from elbowroom.kube import manifests, yamltext
from elbowroom.kube.errors import BadInput
from tests.support.ranges import node

NODES = [node("a"), node("b")]
LIST = {"apiVersion": "v1", "items": NODES, "kind": "List", "metadata": {"resourceVersion": ""}}
BARE = [{"metadata": each["metadata"]} for each in NODES]
FORMS = {
    "json list": json.dumps(LIST, indent=4),
    "json values in a row": "\n".join(map(json.dumps, NODES)),
    "json array": " \n" + json.dumps(NODES),
    "typed list": json.dumps({"apiVersion": "v1", "kind": "NodeList", "items": BARE}),
    "yaml list": yamltext.dump_all([LIST]),
    "yaml documents": "# größe\n---\n" + yamltext.dump_all(NODES) + "---\n",
    "json documents": "\n---\n".join(map(json.dumps, NODES)),
    "json, then yaml": f"{json.dumps(NODES[0])}\n---\n# :-]\n{yamltext.dump_all(NODES[1:])}",
    "null fields": yamltext.dump_all([LIST | {"metadata": None}]),
}


def read(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    return manifests.read(tmp_path / "file")


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_objects(tmp_path, form, newline, encoding):
    found = read(tmp_path, FORMS[form].replace("\n", newline).encode(encoding))
    assert [(x.api_version, str(x)) for x in found] == [("v1", "Node a"), ("v1", "Node b")]


@pytest.mark.parametrize("form", ["json list", "yaml list"])
def test_a_dump_cut_off_anywhere_is_an_error_and_never_a_smaller_cluster(tmp_path, form):
    whole = FORMS[form].encode()
    for length in range(len(whole)):
        try:
            found = read(tmp_path, whole[:length])
        except BadInput:
            continue
        assert len(found) == 2, whole[:length]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no Kubernetes object"),
        (b"NAME STATUS\nn1 Ready\n", "not a Kubernetes object"),
        (b"kind: Node\n", "no apiVersion"),
        (b"{apiVersion: v1, kind: Nodelist, items: []}", "'Nodelist' does not end in List"),
        (b"kind: Kustomization\napiVersion: kustomize.config.k8s.io/v1beta1", "kubectl kustomize"),
        (b"\xef\xbb\xbfa: 1\nb: \xe9\n", "line 2 is not UTF-8: .* mixes encodings"),
        ("a: 1\nb: 2".encode("utf-16")[:-1], "line 2 is not UTF-16-LE: the file is cut off"),
        (b"[" * 100_000, "nested"),
        (b'{"a":' * 101 + b"1" + b"}" * 101, "more than 100 levels"),
        (b"{}\n" + b"[" * 101 + b"]" * 101, "more than 100 levels"),
        (b"a: &a " + b"x" * 100_000 + b"\nb: [" + b"*a," * 2000 + b"]", "aliases"),
        (gzip.compress(b"{}"), "compressed"),
        (bytes(100), "not text"),
        (b'{"a": "\\ud800"}{}', "not valid JSON"),
        (b"a: !!timestamp x", "no kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused(tmp_path, data, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, data)


def test_brackets_in_text_are_no_nesting(tmp_path):
    made = node("a", labels={"a": '\\"[{' * 200, "b": "\\", "c": "[" * 200})
    assert len(read(tmp_path, json.dumps(made).encode())) == 1
