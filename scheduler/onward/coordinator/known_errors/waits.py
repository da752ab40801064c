"""How long an exception asks to wait before the next attempt."""

import math
import time
from contextlib import suppress
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime

from onward.coordinator.known_errors.http import headers_of
from onward.coordinator.records import attribute
from onward.errors import StepError

MAX_RETRY_AFTER = timedelta(days=30).total_seconds()


def retry_after_of(error: BaseException) -> float | None:
    """The seconds that this exception asks for, by `retry_after` or by a header."""
    asked = attribute(error, "retry_after")
    with suppress(Exception):
        if asked is None:
            asked = _by_headers(headers_of(error))
        if asked is not None:
            seconds = asked.total_seconds() if isinstance(asked, timedelta) else float(asked)
            # A server's 0 is a wait that was rounded down. Taken at its word, it would spend every attempt at once.
            if not math.isnan(seconds) and (seconds > 0 or isinstance(error, StepError)):
                return min(max(seconds, 0.0), MAX_RETRY_AFTER)
    return None


def _by_headers(headers: dict[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    if (asked := headers.get("retry-after")) is None:
        return None
    with suppress(ValueError):
        return float(asked)
    # The server's own clock is the one that the date was written by.
    now = time.time()
    with suppress(KeyError, ValueError):
        now = _timestamp(headers["date"])
    return _timestamp(asked) - now


def _timestamp(http_date: str) -> float:
    moment = parsedate_to_datetime(http_date)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
