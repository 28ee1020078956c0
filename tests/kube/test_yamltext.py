import json

import pytest

from elbowroom.kube import documents, manifests, yamltext
from elbowroom.kube.errors import BadInput

SCALARS = (
    "yes on y n No 0644 0o644 0x1F 1_000 1e3 08 1.5 24.0 22:30 2026-01-01 = 12e03 10.1.0.0 fd00::1"
)
HEADER = "apiVersion: example.test/v1\nkind: Thing\nmetadata: {name: a}\n"


async def read_by_kubectl(cluster, text):
    result = await cluster.kubectl(
        "label", "--local", "-f", "-", "a=b", "-o=json", stdin=HEADER + text
    )
    return json.loads(result.out)["spec"]


async def test_scalars_are_read_as_kubectl_reads_them(cluster):
    text = (
        "spec:\n  values:\n" + "".join(f"  - {x}\n" for x in SCALARS.split()) + "  1: a\n  on: b\n"
    )
    ours, theirs = yamltext.load_all(text)[0]["spec"], await read_by_kubectl(cluster, text)
    assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True)


async def test_text_stays_text_for_kubectl(cluster):
    texts = [*SCALARS.split(), "", "~", "null", "<<", "a: b", "two\nlines"]
    assert await read_by_kubectl(cluster, yamltext.dump_all([{"spec": {"a": texts}}])) == {
        "a": texts
    }


SPECS = [
    "{args: [=, <<], '<<': {a: 1}}",
    "{a: &l {x: 1}, b: *l, c: &l {x: 2}, d: *l}",
    "{a: &l [&l 1, *l], b: *l}",
    "{a: {x: 1}, a: {z: 2}}",
    "{a: &a {x: 1}, before: {<<: *a, x: 2}, after: {x: 2, <<: *a}}",
    "{a: &a {x: 1}, b: &b {x: 3, z: 1}, list: {<<: [*a, *b]}, twice: {<<: *a, <<: *b}}",
    "!a {a: !b 1, b: !c [1], c: ! 12, d: !!str 1, e: !!float 1, f: !!int '3', g: !!bool yes}",
    "[!!python/name:os.getcwd x, !!binary aGk=, !!set {a, b}, !!timestamp 2026-01-01]",
    "[!!map a, !!int [f: 1], !!float {}, !!binary []]",
    "{1.0: a, 1.5: b, 0x10: c, 1e3: d, 2026-01-01: e}",
    "[1e999, -0b11, 0b2, +.5, 1., 1_0.5, 0_8, _1, 0x_1, 1e_3, 0o8, -0x1F, 00, -0]",
    "\n  a:\tb\n  c: d\t# x\n  e: [1,\t2]\n  f: |\n    x\n    \ty\n  ? g\n  : h",
    "|\n  a last line without a newline",
]
JSON = json.dumps(yamltext.load_all(HEADER)[0] | {"spec": 1})
STREAMS = {
    "values": "\n---\n".join(f"{HEADER}spec: {each}" for each in SPECS),
    "separators": f"---\n{HEADER}...\n---\n---\n# a\n---\nnull\n---# b\n{HEADER}---\t\n{HEADER}",
    "byte-order marks": f"\ufeff{HEADER}---\n\ufeff{HEADER}".replace("\n", "\r\n"),
    "latin-1": f"# caf\udce9\n{HEADER}spec: caf\udce9",
    "json values": f"{JSON}{JSON}\n{JSON}\nnull",
    "json, then yaml": f"{JSON}\n{HEADER}---\n{JSON}",
}


@pytest.mark.parametrize("stream", STREAMS)
async def test_a_stream_gives_the_objects_that_it_gives_kubectl(cluster, tmp_path, stream):
    path = tmp_path / "file"
    path.write_bytes(STREAMS[stream].encode(errors="surrogateescape"))
    result = await cluster.kubectl("label", "--local", "-f", path, "a=b", "-o=json")
    assert result.code == 0, result.err
    theirs = [each.get("spec") for each in documents.parse(result.out.encode())]
    ours = [each.decode(dict).get("spec") for each in manifests.read(path)]
    assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True)


@pytest.mark.parametrize("joint", ["---\n\ufeff", "--- # b\r\n\ufeff", "\ufeff---\n"])
def test_joined_files_may_each_have_a_byte_order_mark(joint):
    assert yamltext.load_all(f"a: 1\n{joint}b: 2\nc: 3\n") == [{"a": 1}, {"b": 2, "c": 3}]


def test_aliases_and_merges_work():
    assert yamltext.load_all("a: &x {b: 1}\nc: {<<: *x, d: 2}")[0]["c"] == {"b": 1, "d": 2}


BOMB = "l0: &l0 [x]\n" + "".join(f"l{n}: &l{n} [{f'*l{n - 1},' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "aliases expand"),
        ("a: &x [*x]", "refers to itself"),
        ("a: " + "[" * 500 + "]" * 500, "levels deep"),
        ("a: 1\nb: 'secret", "line 2"),
        ("a: *secret", "line 1: an alias has no anchor"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "deep"),
        ("a: 1\nname: {{ .Values.secret }}", "line 2 is a template"),
        ("{{- if .secret }}\na: 1\n{{- end }}", "line 1 is a template"),
        (HEADER + "a: secret\n" + HEADER, "line 7: a second object has no line with ---"),
        ("a: \x00secret", "line 1 has a control character"),
        ("a:\n\tb: secret", "line 2 is indented with a tab"),
        ("```yaml\na: secret\n```", "line 1 is a Markdown fence"),
        ("a:\xa0secret\nb: 1", "line 1 has a no-break space"),
        ('// secret\n{"a": 1,\n"b": 2}', "line 1 starts with //"),
        ('// secret\n{\n  "a": 1\n}', "line 1 starts with //"),
    ],
)
def test_bad_yaml_is_refused_without_quoting_it(text, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        yamltext.load_all(text)
    assert "secret" not in str(refusal.value)
