import pytest

from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.quantity import MAX


@pytest.mark.parametrize(
    ("text", "value", "milli"),
    [
        ("1", 1, 1000),
        ("100m", 1, 100),
        ("0.1", 1, 100),
        (0.1, 1, 100),
        ("1n", 1, 1),
        ("1500u", 1, 2),
        (".5Ki", 512, 512_000),
        ("1.5Gi", 1536 * 2**20, 1536 * 2**20 * 1000),
        ("1E3", 1000, 10**6),
        ("1E", 10**18, 10**21),
        ("12e-1", 2, 1200),
        ("-1.5", -2, -1500),
        ("1e1002", MAX, MAX * 1000),
        ("-1e2147483647", -MAX, -MAX * 1000),
        ("9Ei", MAX, MAX * 1000),
        ("1e-2147483648", 1, 1),
        ("0e2147483647", 0, 0),
        ("1e4294967299", 1000, 10**6),
        pytest.param("1e" + "0" * 5000 + "3", 1000, 10**6, id="long exponent"),
        pytest.param("0" * 5000 + "2", 2, 2000, id="leading zeros"),
        pytest.param("7" * 5000, MAX, MAX * 1000, id="many digits"),
        pytest.param("1" + "0" * 5000 + "e-5000", 1, 1000, id="many digits, scaled down"),
        pytest.param("1." + "0" * 5000 + "1", 2, 1001, id="a late decimal"),
        ("9007199254740993", 2**53 + 1, (2**53 + 1) * 1000),
    ],
)
def test_values_are_exact_and_round_up(text, value, milli):
    assert (quantity.value(text), quantity.milli(text)) == (value, milli)


@pytest.mark.parametrize(
    "text", ["", "Gi", "1K", "1gi", "1 Gi", "1GB", "1e", "1..2", "1e" + "9" * 20]
)
def test_nonsense_is_refused(text):
    with pytest.raises(BadInput, match="is not a quantity"):
        quantity.parse(text)


async def test_the_servers_own_spelling_has_the_same_value(cluster):
    numbers, suffixes = ["1", "1.5", "0.25", "1024", "+3."], ["", "m", "k", "Ki", "Gi", "T", "e3"]
    sent = {f"r{i}-{j}": n + s for i, n in enumerate(numbers) for j, s in enumerate(suffixes)}
    odd = ["1e1002", "1e-30", "1e4294967299", "9Ei", "7" * 300, "1." + "0" * 300 + "1Ki", "1.5n"]
    sent |= {f"odd-{i}": text for i, text in enumerate(odd)}
    stored = await cluster.create(NODES, {"metadata": {"name": "n"}, "status": {"capacity": sent}})
    assert stored.status.capacity != sent
    for name, text in sent.items():
        assert quantity.milli(stored.status.capacity[name]) == quantity.milli(text), text
