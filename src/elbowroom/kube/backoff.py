import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """Delays that double from `first` to `limit` seconds, less up to a fifth for jitter."""

    first: float
    limit: float

    def delay(self, failures: int) -> float:
        """Return the seconds to wait after this many consecutive failures, counting from one."""
        doubled = self.first * 2.0 ** min(failures - 1, 32)
        return min(doubled, self.limit) * random.uniform(0.8, 1.0)
