from typing import Literal

from elbowroom.cli.sandbox import Kubernetes


def demo(
    chapter: Literal["addresses", "disks", "headroom", "nodes", "runway"] | None = None,
    /,
    *,
    kubernetes: Kubernetes = None,
) -> int:
    """Run a guided demo in a temporary sandbox. Exits 1 if one of its checks fails.

    Example: `elbowroom demo addresses`

    Parameters
    ----------
    chapter
        The one chapter to show. Default: all.
    """
    import asyncio
    import signal

    from elbowroom.sandbox.demo import tour

    # Make SIGTERM clean up as Ctrl-C does. Restore SIGINT first: a script's `&` ignores it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    chapters = [chapter] if chapter else list(tour.CHAPTERS)
    return 0 if asyncio.run(tour.play(chapters, kubernetes)) else 1
