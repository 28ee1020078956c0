import json

import pytest

from elbowroom.kube import yamltext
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


async def test_the_merge_key_as_a_value_is_read_as_kubectl_reads_it(cluster):
    text = "spec: {args: [=, <<]}"
    assert yamltext.load_all(text)[0]["spec"] == await read_by_kubectl(cluster, text)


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
        ("a: !!python/name:os.getcwd secret", "constructor"),
        ("a: \x00secret", "control character"),
        ("a: &x 1\nb: &x secret", "line 2: an anchor is defined again"),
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
