import inspect

from elbowroom.sandbox import polling


async def eventually(probe, what=None, seconds=60, every=0.03):
    """The first true result of the probe, which may be a plain or an async function."""

    async def call():
        result = probe()
        return await result if inspect.isawaitable(result) else result

    what = what or inspect.getsource(probe).strip()
    return await polling.until(what, call, seconds, every=every, slowest=0.3)
