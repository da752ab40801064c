"""gRPC's errors."""

from onward.coordinator.known_errors import signs
from onward.coordinator.known_errors.reading import ancestry_of, dig

_CODES = signs.table(
    {
        signs.PASSING: "UNAVAILABLE ABORTED INTERNAL",
        signs.TIMEOUT: "DEADLINE_EXCEEDED",
        signs.EXHAUSTED: "RESOURCE_EXHAUSTED",
    }
)


def sign_of(error: BaseException) -> signs.Sign | None:
    """The sign of a call's status code."""
    if "RpcError" not in ancestry_of(error).names or not callable(code := dig(error, "code")):
        return None
    return _CODES.get(dig(code(), "name"), signs.FINAL)
