import re


def code(text):
    return f"`{text}`"


def codes(texts):
    return ", ".join(map(code, texts))


def prose(text):
    """Join the text into one line, and escape markup outside code spans."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [re.sub(r"([<*])", r"\\\1", piece) for piece in pieces[::2]]
    return "`".join(pieces)


def table(heads, rows):
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in rows]
    top = [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
    return "\n".join(top + lines) if lines else ""


def _cell(text):
    return prose(text).replace("|", r"\|")
