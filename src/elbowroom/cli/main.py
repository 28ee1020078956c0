"""The entry point. It imports the commands late, so that an import error also exits 2."""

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
        sys.exit(print_error(_unexpected(error)))


def print_error(message: str) -> int:
    """Print the error on one line, and return the exit code for "could not run"."""
    line = "".join(each if each.isprintable() else " " for each in message)
    print("elbowroom:", " ".join(line.split()), file=sys.stderr)
    return _COULD_NOT_RUN


def _unexpected(error: BaseException) -> str:
    """Describe an unexpected exception, with the last Elbowroom frame, for a bug report."""
    import traceback

    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if (module := frame.f_globals.get("__name__", "")).startswith("elbowroom."):
            where = f" in {module}, line {line}"
    return f"unexpected {type(error).__name__}{where}: {error!s:.200}".removesuffix(": ")
