"""Input above a limit is refused by its size, and large input is never held as values."""

import io
import json
import sys
import tarfile
import tracemalloc
from pathlib import Path

import msgspec
import pytest

from elbowroom.kube import documents, dumps, folders, manifests, yamltext
from elbowroom.kube.errors import BadInput
from elbowroom.reports import trace
from tests.support.ranges import node

MIB = 2**20


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def refusal(action, message):
    def refused():
        with pytest.raises(BadInput, match=message):
            action()

    return peak_of(refused)


def sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start.ljust(8192))
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    ("start", "size", "read", "message"),
    [
        (b' {"items": [', documents.MAX_BYTES, manifests.read, "^larger than 4 GiB$"),
        (b"items:", yamltext.MAX_BYTES, manifests.read, "^more than 256 MiB of YAML: use JSON$"),
        (b"creation_time,", trace.MAX_BYTES, trace.read, "larger than 64 MiB: leave out"),
    ],
)
def test_a_large_file_is_refused_unread(tmp_path, monkeypatch, start, size, read, message):
    file = sparse(tmp_path / "large", start, size + 1)
    assert refusal(lambda: read(file), message) < 8 * MIB
    with file.open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert refusal(lambda: read(Path("-")), message) < 8 * MIB


def test_a_pipe_is_read_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(documents, "_PIPE_LIMIT", documents._PIPE_LIMIT._replace(size=2 * MIB))

    def piped(size):
        content = io.BytesIO(json.dumps(node("a")).encode().ljust(size))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(content))
        return content

    piped(2 * MIB)
    assert [each.name for each in manifests.read(Path("-"))] == ["a"]
    content = piped(9 * MIB)
    refusal(lambda: manifests.read(Path("-")), "from a pipe: save it as a file first")
    assert content.tell() == 3 * MIB


def test_the_files_of_a_folder_count_together(tmp_path):
    for name in "abc":
        sparse(tmp_path / f"{name}.json", b"{", documents.MAX_BYTES // 2)
    message = "^with c.json, its JSON and YAML files are larger than 4 GiB$"
    assert refusal(lambda: manifests.read(tmp_path), message) < MIB


def test_an_archive_is_refused_by_the_size_that_it_declares(tmp_path):
    member = tarfile.TarInfo("pods.json")
    member.size = documents.MAX_STREAM_BYTES + 1
    (file := tmp_path / "a.tar").write_bytes(member.tobuf())
    refusal(lambda: dumps.read(file, ()), "more than 512 MiB of JSON and YAML: unpack it")


def test_an_archive_has_a_limited_number_of_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MAX_ARCHIVE_ENTRIES", 2)
    (file := tmp_path / "a.tar").write_bytes(tarfile.TarInfo("a.log").tobuf() * 3)
    refusal(lambda: dumps.read(file, ()), "more than 2 entries: unpack it")


def test_a_lack_of_memory_names_the_file():
    message = r"^a\.json: there is not enough memory to read it$"
    with pytest.raises(BadInput, match=message), documents.naming_file(Path("a.json")):
        bytearray(sys.maxsize // 2)


NODES = [node(f"n{x}", labels={f"k{y}": f"v{y}" for y in range(20)}) for x in range(100)]
LIST = {"apiVersion": "v1", "items": NODES, "kind": "List"}


@pytest.mark.parametrize(
    "text",
    [yamltext.dump_all([LIST]), yamltext.dump_all([NODES]), yamltext.dump_all(NODES)],
    ids=["list", "array", "documents"],
)
def test_yaml_is_converted_one_item_at_a_time(monkeypatch, text):
    monkeypatch.setattr(yamltext, "_CHUNK_BYTES", 100)
    data = text.encode()
    assert [each.decode(dict) for each in manifests.parse(data)] == NODES
    assert peak_of(lambda: yamltext.as_json(data)) < 2 * len(data)


def test_json_that_is_cut_off_is_not_built(monkeypatch):
    monkeypatch.setattr(documents, "_CHUNK_BYTES", 100)
    data = json.dumps(LIST).encode()[:-30]
    assert refusal(lambda: manifests.parse(data), "not valid JSON, or cut off") < 2 * len(data)


@pytest.mark.parametrize(
    "text",
    [
        "items: []",
        "a: 1\nitems: [{b: &x {c: 1}}, {<<: *x, d: 2}]\nz: *x",
        "items: &x [{a: 1}]\n<<: *x",
        "items: [1]\nitems: [2, [3]]\nkind: List",
        "items: [1]\nitems: no",
        "items: [1]\n<<: {items: [2]}",
        "items: {items: [1]}",
        "&x [1, null]\n---\n---\n[]\n---\n\ufeff- a\n---#\nno",
    ],
)
def test_converting_yaml_gives_the_same_values_as_loading_it(monkeypatch, text):
    loaded = yamltext.load_all(text)
    monkeypatch.setattr(yamltext, "_CHUNK_BYTES", 1)
    assert [msgspec.json.decode(each) for each in yamltext.as_json(text.encode())] == loaded


@pytest.mark.parametrize("size", range(1, 8))
def test_an_escape_or_a_character_may_lie_across_chunks(monkeypatch, size):
    monkeypatch.setattr(documents, "_CHUNK_BYTES", size)
    value = {"a": '\\\\\\"[' * 120 + "\\", "b": "[é😀" * 120}
    data = json.dumps(value, ensure_ascii=False).encode()
    assert documents.is_utf8(data)
    assert documents.parse(data) == [value]
    with pytest.raises(BadInput, match="nested more than 100"):
        documents.parse(b"[" * 100 + data + b"]" * 100)
