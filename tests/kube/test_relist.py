"""A list is compared page by page, while replies to our own requests may come at any moment."""

import pytest

from elbowroom.kube.by_key import ByKey
from elbowroom.kube.meta import Object, ObjectMeta
from elbowroom.kube.relist import RelistDiff
from elbowroom.kube.replies import Listing
from elbowroom.kube.unreadable import Unreadable

LISTED_AT = 10


def item(name, version, uid="first"):
    return Object(ObjectMeta(name=name, uid=uid, resource_version=str(version)))


def holding(*items):
    cached = ByKey()
    cached.update({each.key: each for each in items})
    return cached


def test_only_what_differs_is_kept_of_a_list():
    cached = holding(*(item(name, 1) for name in ("same", "changed", "replaced", "gone", "bad")))
    diff = RelistDiff(cached, set())
    changed, replaced, new = item("changed", 2), item("replaced", 1, "second"), item("new", 3)
    diff.add(Listing(LISTED_AT, [item("same", 1), changed]))
    diff.add(
        Listing(LISTED_AT, [replaced, new], [Unreadable(item("bad", 4).metadata)], first=False)
    )
    assert dict(diff.changes()) == {
        "changed": changed,
        "replaced": replaced,
        "new": new,
        "gone": None,
    }


@pytest.mark.parametrize("moment", ["before its page", "after its page", "amid the changes"])
@pytest.mark.parametrize(
    ("had", "listed", "reply", "expected"),
    [
        (1, 1, 11, 11),
        (1, 5, 11, 11),
        (1, 5, 3, 5),
        (1, 5, 5, 5),
        (None, None, 11, 11),
        (None, None, 3, None),
        (1, None, 3, None),
    ],
)
def test_an_assumed_object_stays_only_if_it_is_newer_than_the_list(
    moment, had, listed, reply, expected
):
    cached, assumed = holding(item("a", had)) if had else holding(), set()
    diff = RelistDiff(cached, assumed)

    def assume(now):
        if now == moment:
            cached["a"] = item("a", reply)
            assumed.add("a")

    assume("before its page")
    diff.add(Listing(LISTED_AT, [item("other", 2), *([item("a", listed)] if listed else [])]))
    assume("after its page")
    for key, new in diff.changes():
        if new:
            cached[key] = new
        else:
            del cached[key]
        if key == "other":
            assume("amid the changes")
    assert (cached["a"].version if "a" in cached else None) == expected
