"""Structured logs on stderr. Messages are constant; values go in fields."""

import logging
import sys
from typing import Literal

import msgspec
import structlog

Level = Literal["debug", "info", "warning", "error"]
Format = Literal["json", "text"]


def configure(level: Level = "info", format: Format = "json") -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso", key="time"),
        # A plain traceback: the fancier ones print local variables, which may hold secrets.
        structlog.processors.format_exc_info,
        structlog.processors.EventRenamer("message"),
    ]
    render: structlog.typing.Processor = (
        structlog.processors.JSONRenderer(_to_json)
        if format == "json"
        else structlog.processors.LogfmtRenderer(key_order=["time", "level", "message"])
    )
    structlog.configure(
        processors=[*shared, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    libraries = logging.StreamHandler(sys.stderr)
    libraries.addFilter(_should_log)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=shared)
    )
    logging.basicConfig(level=logging.WARNING, handlers=[libraries], force=True)


def _should_log(record: logging.LogRecord) -> bool:
    """Whether to log the record. uvloop calls a close in mid-handshake fatal, but also raises."""
    error = record.exc_info[1] if record.exc_info else None
    closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    return not (closed and record.getMessage().startswith("Fatal error on SSL protocol"))


def _to_json(fields: object, **_: object) -> str:
    return msgspec.json.encode(fields, enc_hook=str).decode()
