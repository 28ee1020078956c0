"""Rounds of faults under churn. After each round the cluster must come to rest."""

import asyncio
import contextlib
import itertools
import json
import random
import time
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field

from elbowroom.kube import tasks
from tests.chaos import faults, releases, restore, upgrade
from tests.chaos.checker.api import Unavailable
from tests.chaos.checker.judge import Judge
from tests.chaos.checker.world import Violation
from tests.chaos.rig import PATIENCE
from tests.chaos.workload import Workload
from tests.support import commands

ROUND = 50
_LOOK_SECONDS = 1
_STEP_SECONDS = 0.6
_CRASH = "crash"


@dataclass
class Report:
    faults: Counter = field(default_factory=Counter)
    # Those that met work under way.
    counted: Counter = field(default_factory=Counter)
    # Each with the second at which it was first seen.
    violations: dict = field(default_factory=dict)
    seconds_to_converge: list = field(default_factory=list)
    looks: int = 0
    # In rounds of faults, with the rest after each.
    seconds_in_rounds: float = 0


class Run:
    def __init__(self, rig, seed, say=lambda text: None, gap_seconds=1.5):
        """The seed fixes the faults and the dice of the workload, but not their timing."""
        self.report = Report()
        self.rig = rig
        self.workload = Workload(rig, random.Random(f"workload {seed}"))
        self.world = None
        self.has_restored = False
        self._schedule = enumerate(faults.schedule(random.Random(seed)), 1)
        self._judge = Judge()
        self._seed = seed
        self._say = say
        self._gap_seconds = gap_seconds
        self._began = time.monotonic()

    async def survive(self, count):
        """One round of that many faults, whether they meet work or not."""
        await self._begin()
        await self._round(count)
        self._note_crashes()

    async def soak(self, count, then_restore=False):
        """Rounds until that many faults have met work, or a round does not come to rest."""
        at_rest = await self._begin()
        while at_rest and (missing := count - self.report.counted.total()) > 0:
            at_rest = await self._round(min(ROUND, 2 * missing))
        if at_rest and then_restore:
            await restore.from_an_older_backup(self)
        self._note_crashes()

    def count(self, name, met_work):
        self.report.faults[name] += 1
        self.report.counted[name] += bool(met_work)

    async def command(self, *arguments, codes=(0,)):
        kubeconfig = f"--kubeconfig={self.rig.plane.kubeconfig}"
        result = await commands.elbowroom(*arguments, kubeconfig)
        (self.rig.plane.logs / f"{arguments[0]}.log").write_text(result.out + result.err)
        if result.code not in codes or "Traceback" in result.err:
            text = f"`{' '.join(arguments)}` exits with {result.code}: {result.err[-300:]}"
            self.note([Violation(_CRASH, text)])

    def looking(self):
        return tasks.background(self._keep_looking())

    @contextlib.asynccontextmanager
    async def churning(self):
        over = asyncio.Event()
        async with self.looking(), asyncio.TaskGroup() as group:
            churn = group.create_task(self._churn(over))
            yield
            over.set()
            await asyncio.wait_for(churn, PATIENCE)

    async def _begin(self):
        if self.rig.release is releases.CURRENT:
            await self.workload.furnish()
        elif not await upgrade.from_the_old_release(self):
            return False
        await self.workload.use_new_features()
        # So that there is data to lose from the first fault on.
        at_rest = await self.settle()
        self.report.seconds_to_converge.clear()
        return at_rest

    async def _round(self, count):
        began = time.monotonic()
        await self.workload.make_work()
        async with self.churning():
            await self._strike(itertools.islice(self._schedule, count))
        at_rest = await self.settle()
        self.report.seconds_in_rounds += time.monotonic() - began
        return at_rest

    def _note_crashes(self):
        self.note(Violation(_CRASH, text) for text in self.rig.crashes())

    async def judge(self):
        """What is wrong at any time, and what is wrong at rest."""
        self.world = await self.rig.look(self.workload.storage, self.workload.moves)
        self.report.looks += 1
        if self.has_restored:
            return self._judge.after_a_restore(self.world)
        return self._judge.always(self.world), self._judge.at_rest(self.world)

    async def save_last_look(self):
        _, events = await self.rig.api.call("GET", "/api/v1/events")
        last = json.dumps(asdict(self.world) | {"events": events}, default=sorted, indent=1)
        (self.rig.folder / "last-look.json").write_text(last)

    async def _strike(self, schedule):
        turns = defaultdict(asyncio.Lock)

        async def strike(number, kind, chance):
            try:
                self.tell(f"fault {number}: {kind.name}")
                self.count(kind.name, await kind.strike(self.rig, chance))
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
            self.note(wrong)
            if not self.has_restored:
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
                self.note(unsettled or [Violation(_CRASH, "the API server does not answer")])
                return False
            if unsettled and unsettled != told:
                told = unsettled
                self.tell(f"not at rest: {'; '.join(each.text for each in unsettled)}"[:300])
            await asyncio.sleep(_LOOK_SECONDS)
        self.report.seconds_to_converge.append(calm[0])
        self.tell(f"at rest after {calm[0]:.1f} s")
        return True

    def note(self, violations):
        for violation in violations:
            if violation not in self.report.violations:
                self.report.violations[violation] = time.monotonic() - self._began
                self.tell(f"VIOLATION, {violation.kind}: {violation.text}")

    def tell(self, text):
        self._say(f"{time.strftime('%H:%M:%S')} {text}")
