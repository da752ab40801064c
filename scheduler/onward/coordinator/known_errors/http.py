"""Errors that carry an HTTP reply, from any client or SDK."""

from contextlib import suppress

from onward.coordinator.known_errors.reading import ancestry_of, dig
from onward.coordinator.known_errors.signs import Effect, Sign
from onward.statuses import Kind

_STATUS_PATHS = (
    ("status_code",),
    ("status",),
    ("http_status",),
    ("response", "status_code"),
    ("response", "status"),
    ("response", "ResponseMetadata", "HTTPStatusCode"),
)
_HEADER_PATHS = (("headers",), ("response", "headers"), ("response", "ResponseMetadata", "HTTPHeaders"))
# A conflict may be with the same write, made or still under way. A proxy's 499 is a request that it gave up on.
_MAY_HAVE_ACTED = (409, 499)


def sign_of(error: BaseException) -> Sign | None:
    """The sign of a reply's status, and of what its headers say about trying again."""
    if (status := status_of(error)) is None:
        return None
    return Sign(kind_of(status, headers_of(error)), effect_of(status))


def status_of(error: BaseException) -> int | None:
    """The status of the reply, unless it is a success."""
    ancestry = ancestry_of(error)
    if "aiohttp" in ancestry.packages and error.__cause__ is not None:
        return None  # For a reply that it cannot parse, aiohttp makes up a 400.
    # Elsewhere `code` is as likely an exit code or the application's own number.
    has_code = "google" in ancestry.packages or any("HTTP" in name.upper() for name in ancestry.names)
    found = (dig(error, *path) for path in (*_STATUS_PATHS, *([("code",)] if has_code else ())))
    return next((one for one in found if isinstance(one, int) and 300 <= one < 600), None)


def headers_of(error: BaseException) -> dict[str, str]:
    """The headers of the reply, by their names in lower case."""
    for path in _HEADER_PATHS:
        with suppress(Exception):
            if found := dig(error, *path):
                return {name.lower(): str(value) for name, value in found.items()}
    return {}


def effect_of(status: int | None) -> Effect:
    """Whether a request that got this status can have been applied."""
    return Effect.NONE if status and 400 <= status < 500 and status not in _MAY_HAVE_ACTED else Effect.POSSIBLE


def kind_of(status: int, headers: dict[str, str]) -> Kind:
    """The kind of a reply. The server's own advice beats its status."""
    advice = headers.get("x-should-retry", headers.get("stripe-should-retry", "")).lower()
    if advice == "false" or status < 400:
        return Kind.FINAL
    asks_to_wait = "retry-after" in headers or "retry-after-ms" in headers
    if status == 429 or (status == 403 and (asks_to_wait or headers.get("x-ratelimit-remaining") == "0")):
        return Kind.RESOURCE
    # Some gateways put Retry-After on every reply, so it counts only with a status that time can change.
    passes = status in (408, 425) or status >= 500 or (asks_to_wait and status in (409, 413, 423))
    return Kind.TRANSIENT if passes or advice == "true" else Kind.FINAL
