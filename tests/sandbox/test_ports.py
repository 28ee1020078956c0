import sys

from elbowroom.sandbox import processes
from tests.support.commands import run

ANOTHER_PROCESS = """
import sys
from elbowroom.sandbox import processes
processes._PORTS = [int(port) for port in sys.argv[1:]]
print(processes.free_port())
"""


async def test_a_port_that_is_not_yet_bound_is_offered_to_no_other_process():
    ports = [processes.free_port() for _ in range(3)]
    result = await run(sys.executable, "-c", ANOTHER_PROCESS, *ports)
    assert (result.out, "no free port" in result.err) == ("", True)
