import pytest

from tests.lab import lab


async def test_without_cgroup_v1_a_test_that_needs_the_lab_is_skipped(monkeypatch, tmp_path):
    monkeypatch.setattr(lab, "CGROUP_V1_FILE", tmp_path / "absent")
    with pytest.raises(pytest.skip.Exception, match="needs cgroup v1"):
        async with lab.running(tmp_path, nodes=1, blank=0):
            pass
