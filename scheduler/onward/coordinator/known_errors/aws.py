"""botocore's errors. AWS answers many temporary faults with a 400 or a 403, so their code must tell."""

import re

from onward.coordinator.known_errors import http
from onward.coordinator.known_errors.reading import ancestry_of, dig, frames_of
from onward.coordinator.known_errors.signs import Effect, Sign
from onward.statuses import Kind

# An error in the middle of an event stream has no status, and its code starts in lower case.
_THROTTLED = re.compile(
    r"Throttl|TooManyRequests|ThroughputExceeded|SlowDown|(Request|Bandwidth)LimitExceeded|^LimitExceededException",
    re.I,
)
_PASSING = re.compile(
    r"RequestTimeout|IDPCommunicationError|ReplicatedWriteConflict|BadDigest|ExpiredToken"
    r"|Internal(Error|Failure|Server)|ServiceUnavailable|ModelStreamError",
    re.I,
)
_STILL_UNDER_WAY = ("TransactionInProgressException", "PriorRequestNotComplete")


def sign_of(error: BaseException) -> Sign | None:
    """The sign of a code that botocore itself retries."""
    code = dig(error, "response", "Error", "Code") if "botocore" in ancestry_of(error).packages else None
    if not isinstance(code, str):
        return None
    if code in _STILL_UNDER_WAY:
        return Sign(Kind.RESOURCE, Effect.POSSIBLE)
    kind = Kind.RESOURCE if _THROTTLED.search(code) else _modelled_kind(error, code)
    kind = kind or (Kind.TRANSIENT if _PASSING.match(code) else None)
    return Sign(kind, http.effect_of(http.status_of(error))) if kind else None


def _modelled_kind(error: BaseException, code: str) -> Kind | None:
    """Each service's model marks further errors as retryable. Only the call that failed still holds the model."""
    for package, function, frame in frames_of(error):
        if package in ("botocore", "aiobotocore") and function == "_make_api_call":
            for shape in dig(frame.f_locals.get("operation_model"), "error_shapes") or ():
                if shape.error_code == code and (marks := shape.metadata.get("retryable")) is not None:
                    return Kind.RESOURCE if marks.get("throttling") or http.status_of(error) == 429 else Kind.TRANSIENT
    return None
