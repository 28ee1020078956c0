import pytest

from elbowroom.kube.cidr import Block, parse_valid


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("10.1.2.0/24", "10.1.2.0/24"),
        ("10.1.2.77/24", "10.1.2.0/24"),
        ("010.001.002.000/24", "10.1.2.0/24"),
        ("::ffff:10.1.2.0/120", "10.1.2.0/24"),
        ("FD00:0003:0::/48", "fd00:3::/48"),
        ("0.0.0.0/0", "0.0.0.0/0"),
    ],
)
def test_reads_every_spelling_that_kubernetes_stores(text, canonical):
    assert str(Block.parse(text)) == canonical


@pytest.mark.parametrize(
    "text", ["", "10.1.2.0", "10.1.2.0/33", "10.1.2/24", "10.1.2.256/24", "::/129", "10.0.0.0/8\n"]
)
def test_refuses_what_is_no_cidr(text):
    with pytest.raises(ValueError, match="is not a CIDR"):
        Block.parse(text)


def test_families_never_overlap():
    assert not Block.parse("::/0").overlaps(Block.parse("0.0.0.0/0"))


def test_host_names_among_addresses_are_passed_over():
    assert [str(x) for x in parse_valid(["n1", "10.0.0.7", "::1"])] == ["10.0.0.7/32", "::1/128"]
