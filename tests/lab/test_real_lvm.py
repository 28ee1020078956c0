import sys
from pathlib import Path

import pytest

from tests.support.commands import run

ROOT = Path(__file__).parents[2]
SUITES = sorted(each.name for each in ROOT.glob("tests/storage/agent/test_contract*.py"))


@pytest.mark.root
@pytest.mark.timeout(900)
@pytest.mark.parametrize("suite", SUITES)
async def test_the_contract_holds_on_real_lvm(suite):
    result = await run(
        ROOT / "tests/lab/lvm-vm",
        *(
            "env",
            "ELBOWROOM_TEST_DISK=/dev/vda",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
            sys.executable,
        ),
        *("-m", "pytest", "-p", "pytest_asyncio.plugin", "-p", "pytest_timeout", "--noconftest"),
        *("-p", "no:cacheprovider", "--assert=plain", "-v", f"tests/storage/agent/{suite}"),
        env={"LVM_VM_TIMEOUT": "840"},
        cwd=ROOT,
    )
    print(result.out, result.err)
    assert result.code == 0
    assert "[real" in result.out
