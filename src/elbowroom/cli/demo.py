from typing import Literal

from elbowroom.cli.sandbox import Kubernetes


def demo(
    chapter: Literal["addresses", "disks", "headroom", "nodes", "runway"] | None = None,
    /,
    *,
    kubernetes: Kubernetes = None,
) -> int:
    """Take the tour, in a sandbox of its own. Exits 1 if one of its claims fails.

    Example: `elbowroom demo addresses`

    Parameters
    ----------
    chapter
        The one chapter to show. Default: all.
    """
    import asyncio
    import signal

    from elbowroom.sandbox.demo import tour

    # So that SIGTERM unwinds, and clears up, as Ctrl-C does. A script's `&` has SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    chapters = [chapter] if chapter else list(tour.CHAPTERS)
    return 0 if asyncio.run(tour.play(chapters, kubernetes)) else 1
