"""The server's log, which goes to standard error."""

import logging
import re

from tornado.websocket import WebSocketClosedError

# Tornado logs the full URL of a failed request.
_TOKEN = re.compile(r"(token=)[^&\s'\"]+")


class _TokenRedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _TOKEN.sub(r"\1...", super().format(record))


def _should_log_record(record: logging.LogRecord) -> bool:
    """Return False for `WebSocketClosedError`, which occurs whenever a tab closes during a write."""
    return not (record.exc_info and isinstance(record.exc_info[1], WebSocketClosedError))


def start_logging() -> None:
    """Log idealobs at INFO level and libraries at WARNING level, with tokens redacted."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        _TokenRedactingFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    )
    handler.addFilter(_should_log_record)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("idealobs").setLevel(logging.INFO)
