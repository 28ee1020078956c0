import random

from elbowroom.kube.by_key import ByKey
from elbowroom.kube.meta import Object, ObjectMeta


def test_it_behaves_as_a_dict():
    dice, ours, expected = random.Random(1), ByKey(), {}
    for step in range(1000):
        item = Object(ObjectMeta(dice.choice("abc"), dice.choice(["", "a", "b"]), str(step)))
        copy, before = ours.copy(), dict(expected)
        if dice.random() < 0.5:
            ours[item.key] = expected[item.key] = item
        else:
            assert ours.pop(item.key, None) is expected.pop(item.key, None)
        assert (dict(ours), len(ours), dict(copy)) == (expected, len(expected), before)
        assert [each.key for each in ours.objects()] == list(ours)
        assert {x.key for x in ours.in_namespace("a")} == {x for x in expected if "a/" in x}
        assert (ours.get("/a"), ours.in_namespace("")) == (None, [])


def test_a_changed_object_needs_no_second_copy_of_its_name():
    ours = ByKey()
    old, new = (Object(ObjectMeta(f"web-{number}", "shop")) for number in (1, 1))
    ours[old.key], ours[new.key] = old, new
    assert ours["shop/web-1"] is new
    assert new.name is old.name
