"""Errors of OpenAI's and Anthropic's APIs, and of those built like them, where only the body tells the kind."""

import re

from onward.coordinator.known_errors import http
from onward.coordinator.known_errors.reading import ancestry_of, dig
from onward.coordinator.known_errors.signs import EXHAUSTED, PASSING, REJECTED, TIMEOUT, Effect, Sign

_NO_CREDIT = "insufficient_quota"
_IN_A_STREAM = (
    (re.compile(r"rate_?limit|too_many_requests|slow_down", re.I), EXHAUSTED),
    (re.compile(r"timeout", re.I), TIMEOUT),
    (re.compile(r"overload|server_?error|api_error|unavailable|internal", re.I), PASSING),
)


def sign_of(error: BaseException) -> Sign | None:
    """The sign of a 429 that no wait cures, or of an error that came in a stream after its 200."""
    status, body = http.status_of(error), dig(error, "body")
    fault = dig(body, "error") or body
    names = [str(dig(fault, name)) for name in ("code", "type")]
    if status == 429 and (_NO_CREDIT in names or f'"{_NO_CREDIT}"'.encode() in _content_of(error)):
        return REJECTED
    if status is not None or not isinstance(fault, dict | str) or "APIError" not in ancestry_of(error).names:
        return None
    if re.fullmatch(r"[45]\d\d", names[0]):  # Gateways pass on the status that they got.
        return Sign(http.kind_of(int(names[0]), {}), Effect.POSSIBLE)
    # The message is free text, so it is read only where the error has no name.
    text = " ".join(name for name in names if name != "None") or str(dig(fault, "message") or fault)[:2000]
    return next((sign for pattern, sign in _IN_A_STREAM if pattern.search(text)), None)


def _content_of(error: BaseException) -> bytes:
    # What requests or httpx has read already. Their public `content` could wait on the network.
    content = dig(error, "response", "_content")
    return content if isinstance(content, bytes) else b""
