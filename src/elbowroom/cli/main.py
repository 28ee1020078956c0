"""The entry point."""

import sys

_COULD_NOT_RUN = 2


def main() -> None:
    try:
        from elbowroom.cli import commands

        commands.run()
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:
        # Python would print a traceback and exit 1, which here means "no".
        sys.exit(complain(_unforeseen(error)))


def complain(message: str) -> int:
    """Prints one line, and returns the exit code."""
    line = "".join(each if each.isprintable() else " " for each in message)
    print("elbowroom:", " ".join(line.split()), file=sys.stderr)
    return _COULD_NOT_RUN


def _unforeseen(error: BaseException) -> str:
    """With the last line of our own code that it passed, for a bug report."""
    import traceback

    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if (module := frame.f_globals.get("__name__", "")).startswith("elbowroom."):
            where = f" in {module}, line {line}"
    return f"unexpected {type(error).__name__}{where}: {error!s:.200}".removesuffix(": ")
