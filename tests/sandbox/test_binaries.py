import pytest

from elbowroom.cli import sandbox
from elbowroom.sandbox import binaries
from elbowroom.sandbox.errors import SandboxError
from tests.support.commands import assert_could_not_run, elbowroom


@pytest.fixture
def downloaded(tmp_path, monkeypatch):
    """Puts a finished download in an empty cache."""

    def add(name, version):
        prefix = binaries.cache_folder() / name
        for path in (
            "complete",
            f"conda-meta/kubernetes-server-{version}-h0_0.json",
            *(f"bin/{each}" for each in binaries.PROGRAMS),
        ):
            (prefix / path).parent.mkdir(parents=True, exist_ok=True)
            (prefix / path).touch(0o700)
        return prefix / "bin"

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("ELBOWROOM_KUBE_BIN", raising=False)
    monkeypatch.delenv("ELBOWROOM_KUBERNETES", raising=False)
    return add


async def test_the_flag_outranks_the_environment_and_that_the_default(downloaded, monkeypatch):
    default = downloaded(f"kubernetes-{binaries.DEFAULT_VERSION}", binaries.DEFAULT_VERSION)
    oldest, exact = (
        downloaded("kubernetes-1.31", "1.31.4"),
        downloaded("kubernetes-1.32.2", "1.32.2"),
    )
    assert await binaries.locate() == default
    monkeypatch.setenv("ELBOWROOM_KUBERNETES", "1.31")
    assert await binaries.locate() == oldest
    monkeypatch.setenv("ELBOWROOM_KUBE_BIN", str(default))
    assert await binaries.locate("v1.32.2") == exact
    with pytest.raises(SandboxError, match="both set"):
        await binaries.locate()
    monkeypatch.delenv("ELBOWROOM_KUBERNETES")
    assert await binaries.locate() == default


async def test_the_first_releases_download_serves_only_its_own_version(downloaded):
    former, own = downloaded("kubernetes", "1.33.4"), downloaded("kubernetes-1.31", "1.31.4")
    assert [await binaries.locate(x) for x in ("1.33", "1.33.4", "1.31")] == [former, former, own]


@pytest.mark.parametrize(
    ("command", "version", "cause"),
    [("demo", "1.30", "needs Kubernetes 1.31"), ("sandbox up", "../1.31", "a version such as")],
)
async def test_a_bad_version_is_named(command, version, cause, tmp_path):
    env = {"XDG_STATE_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    result = await elbowroom(*command.split(), "--kubernetes", version, env=env)
    assert_could_not_run(result, "--kubernetes", version, cause)
    assert not list(tmp_path.iterdir())


def test_the_help_names_the_default():
    assert sandbox.Kubernetes.__metadata__[0].help.endswith(f"or {binaries.DEFAULT_VERSION}.")
