"""Rounds of faults under churn. After each round the cluster must come to rest."""

import asyncio
import contextlib
import json
import random
import time
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field

from elbowroom.kube import tasks
from tests.chaos import faults
from tests.chaos.checker.api import Unavailable
from tests.chaos.checker.judge import Judge
from tests.chaos.checker.world import Violation
from tests.chaos.rig import PATIENCE
from tests.chaos.workload import Workload

ROUND = 50
_LOOK_SECONDS = 1
_STEP_SECONDS = 0.6
_CRASH = "crash"


@dataclass
class Report:
    faults: Counter = field(default_factory=Counter)
    caught: Counter = field(default_factory=Counter)
    # Each with the second at which it was first seen.
    violations: dict = field(default_factory=dict)
    seconds_to_converge: list = field(default_factory=list)
    looks: int = 0


class Run:
    def __init__(self, rig, seed, say=lambda text: None, gap_seconds=1.5):
        """The seed fixes the faults and the dice of the workload, but not their timing."""
        self.report = Report()
        self.rig = rig
        self.workload = Workload(rig, random.Random(f"workload {seed}"))
        self.world = None
        self._judge = Judge()
        self._seed = seed
        self._say = say
        self._gap_seconds = gap_seconds
        self._began = time.monotonic()

    async def survive(self, count):
        """Stops after the first round that does not come to rest."""
        schedule = list(enumerate(faults.schedule(random.Random(self._seed), count), 1))
        await self.workload.furnish()
        # So that there is data to lose from the first fault on.
        await self.settle()
        self.report.seconds_to_converge.clear()
        # So that even a short run has a move, a roll and a consolidation under its faults.
        await self.workload.moves.move_claim()
        await self.workload.roll_database()
        await self.workload.pass_a_peak()
        for first in range(0, count, ROUND):
            over = asyncio.Event()
            async with tasks.background(self._keep_looking()), asyncio.TaskGroup() as group:
                churn = group.create_task(self._churn(over))
                await self._strike(schedule[first : first + ROUND])
                over.set()
                await asyncio.wait_for(churn, PATIENCE)
            if not await self.settle():
                break
        self._note(Violation(_CRASH, text) for text in self.rig.crashes())
        return self.report

    async def judge(self):
        """What is wrong at any time, and what is wrong at rest."""
        self.world = await self.rig.look(self.workload.storage, self.workload.moves)
        self.report.looks += 1
        return self._judge.always(self.world), self._judge.at_rest(self.world)

    async def save_last_look(self):
        _, events = await self.rig.api.call("GET", "/api/v1/events")
        last = json.dumps(asdict(self.world) | {"events": events}, default=sorted, indent=1)
        (self.rig.folder / "last-look.json").write_text(last)

    async def _strike(self, schedule):
        turns = defaultdict(asyncio.Lock)

        async def strike(number, kind, chance):
            try:
                self._tell(f"fault {number}: {kind.name}")
                if (caught := await kind.strike(self.rig, chance)) is not None:
                    self.report.caught[kind.name] += caught
                self.report.faults[kind.name] += 1
            finally:
                turns[kind.target or number].release()

        self.rig.round_is_over = False
        async with asyncio.TaskGroup() as group:
            for number, kind in schedule:
                chance = random.Random(f"fault {self._seed} {number}")
                await asyncio.sleep(chance.uniform(0.3, 1.7) * self._gap_seconds)
                # While the control plane is down there is no work for a fault to disturb.
                async with turns["control plane"]:
                    pass
                await turns[kind.target or number].acquire()
                group.create_task(strike(number, kind, chance))
            self.rig.round_is_over = True

    async def _churn(self, over):
        while not over.is_set():
            await self.workload.step()
            await asyncio.sleep(_STEP_SECONDS)

    async def _look(self):
        """What keeps the cluster from rest, or None if the API server does not answer."""
        with contextlib.suppress(Unavailable):
            wrong, unsettled = await self.judge()
            self._note(wrong)
            self.workload.storage.write(self.world)
            self.workload.moves.note(self.world)
            return unsettled
        return None

    async def _keep_looking(self):
        while True:
            await self._look()
            await asyncio.sleep(_LOOK_SECONDS)

    async def settle(self):
        """At rest means two looks in a row with nothing amiss, since a look is not one instant."""
        began, calm, told = time.monotonic(), [], None
        while len(calm) < 2:
            unsettled = await self._look()
            waited = time.monotonic() - began
            calm = [*calm, waited] if unsettled == [] else []
            if not calm and waited > PATIENCE:
                self._note(unsettled or [Violation(_CRASH, "the API server does not answer")])
                return False
            if unsettled and unsettled != told:
                told = unsettled
                self._tell(f"not at rest: {'; '.join(each.text for each in unsettled)}"[:300])
            await asyncio.sleep(_LOOK_SECONDS)
        self.report.seconds_to_converge.append(calm[0])
        self._tell(f"at rest after {calm[0]:.1f} s")
        return True

    def _note(self, violations):
        for violation in violations:
            if violation not in self.report.violations:
                self.report.violations[violation] = time.monotonic() - self._began
                self._tell(f"VIOLATION, {violation.kind}: {violation.text}")

    def _tell(self, text):
        self._say(f"{time.strftime('%H:%M:%S')} {text}")
