import pytest

from elbowroom.ipam.model.calico import selectors

LABELS = {"zone": "eu-1", "example.com/rack": "r2", "in": "x", "all": ""}


@pytest.mark.parametrize(
    ("text", "selected"),
    [
        ("", True),
        (" all( ) ", True),
        ("global()", True),
        ("!all()", False),
        ("!!has(zone)", True),
        ("has( gpu )", False),
        ("zone=='eu-1'", True),
        ('zone != "eu-1"', False),
        ('gpu != "yes"', True),
        ('gpu == ""', False),
        ('all == ""', True),
        ('in in {"x"}', True),
        ("example.com/rack in {\"r1\", 'r2',}", True),
        ("zone in {}", False),
        ('gpu not in {"a"}', True),
        ('zone notin {"eu-1"}', False),
        ('zone contains "u-"', True),
        ('gpu contains ""', False),
        ('zone starts with "eu"', True),
        ('zone endswith "eu"', False),
        ('zone == "a || all()"', False),
        ("has(zone) || has(gpu) && has(disk)", True),
        ("(has(zone) || has(gpu)) && has(disk)", False),
        ("!(has(gpu) || has(disk))", True),
    ],
)
def test_a_selector_matches_as_in_calico(text, selected):
    assert selectors.parse(text)(LABELS) is selected


@pytest.mark.parametrize(
    "text",
    [
        *("zone", "zone = 'a'", "zone == a", "zone == 'a", "has(zone", "all() &&", "all() all()"),
        *("(all()", "zonein {'a'}", "zone in {'a' 'b'}", "all()\n", "(" * 5000 + "all()"),
    ],
)
def test_what_calico_refuses_is_an_error(text):
    with pytest.raises(ValueError, match=r"unexpected|ends too early"):
        selectors.parse(text)
