import pytest

from elbowroom.kube.errors import BadInput
from elbowroom.storage.model.auto_resize import LIMIT, STEP, THRESHOLD, policy_of

MIB = 2**20


@pytest.mark.parametrize(
    ("annotations", "size", "next_size"),
    [
        ({LIMIT: "1Gi"}, 100, 120),
        ({LIMIT: "1Gi", STEP: "1%"}, 100, 104),
        ({LIMIT: "1Gi", STEP: "50Mi"}, 100, 152),
        ({LIMIT: "110Mi"}, 100, 108),
        ({LIMIT: "50Mi"}, 100, 100),
    ],
)
def test_a_step_is_whole_extents_within_the_limit(annotations, size, next_size):
    assert policy_of(annotations).next_size(size * MIB, 4 * MIB) == next_size * MIB


@pytest.mark.parametrize(
    ("key", "text"),
    [
        (LIMIT, "lots"),
        (LIMIT, "-1Gi"),
        (STEP, "20"),
        (STEP, "0%"),
        (THRESHOLD, "0.8"),
        (THRESHOLD, "100%"),
    ],
)
def test_a_bad_annotation_is_named(key, text):
    with pytest.raises(BadInput, match=key):
        policy_of({LIMIT: "1Gi", key: text})
