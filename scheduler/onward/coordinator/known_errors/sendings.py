"""Which request an error answers, and whether that request had been sent before.

A rejection says only that one sending did nothing. Clients follow redirects and retry by themselves, and a handler
may read after it has written. An error with a reply keeps the facts in its attributes. A failure to connect keeps
them only in the frames of its traceback. Where a library keeps them in neither, nothing is shown.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Any

from onward.coordinator.known_errors import http, mail
from onward.coordinator.known_errors.reading import ancestry_of, dig, frames_of, package_of


class _Fact(Enum):
    WRITES = auto()
    READS = auto()
    FIRST = auto()
    REPEATED = auto()


_WRITING_METHODS = ("POST", "PUT", "PATCH", "DELETE")
# aiohttp sends these once more if their connection drops, and its response keeps no trace of that.
_RESENT_BY_AIOHTTP = ("PUT", "DELETE")
# Most AWS services take every operation as a POST.
_AWS_READ = re.compile(
    r"(Admin|Batch|Transact)?(Get|List|Describe|Head|Query|Scan|Search|Select|Lookup|Filter|Receive|Check|Validate"
    r"|Detect|Estimate|Retrieve|Decrypt|Encrypt|Assume)(?![a-z])"
)
_RETRY_PACKAGES = frozenset({"tenacity", "stamina", "backoff", "retry", "retrying", "httpx_retries", "aiohttp_retry"})


def shows_only_sending(error: BaseException, related: Iterable[BaseException]) -> bool:
    """Whether this error shows that it answers the first and only sending of a request that writes.

    `related` are the errors that it wraps or followed. They can only contradict it, since whatever wrapped them may
    have tried more than once.
    """
    try:
        return _facts(error) == {_Fact.WRITES, _Fact.FIRST} and not any(
            _Fact.REPEATED in _facts(other) for other in related
        )
    except (Exception, SystemExit):  # Its attributes are anybody's code.
        return False


def _facts(error: BaseException) -> set[_Fact]:
    facts = set(_in_attributes(error))
    for package, function, frame in frames_of(error):
        facts.update(_in_frame(package, function, frame.f_locals))
    return facts


def _in_attributes(error: BaseException) -> Iterator[_Fact]:
    response = dig(error, "response")
    if dig(response, "history") or dig(error, "history") or _urllib3_resent(dig(response, "raw", "retries")):
        yield _Fact.REPEATED
    # The SDKs of OpenAI, Anthropic and others that Stainless generates number their own retries.
    headers = dig(error, "request", "headers")
    if isinstance(headers, Mapping) and (count := headers.get("x-stainless-retry-count")) is not None:
        yield from (_method(dig(error, "request", "method")), _first(count == "0"))
    match package_of(type(error).__module__):
        case "requests" | "httpx" if dig(response, "request") is not None:
            yield from (_method(response.request.method), _Fact.FIRST)
        case "aiohttp" if method := dig(error, "request_info", "method"):
            yield _method(method)
            if method not in _RESENT_BY_AIOHTTP:
                yield _Fact.FIRST
        case "botocore" if (count := dig(response, "ResponseMetadata", "RetryAttempts")) is not None:
            yield _first(count == 0)
        case "stripe" if original := (reply := http.headers_of(error)).get("original-request"):
            # The client keeps no count, but Stripe names the first request that it ran under a write's key.
            yield from (_Fact.WRITES, _first(original == reply.get("request-id")))
        case "smtplib" if ancestry_of(error).names & mail.REFUSALS:
            yield from (_Fact.WRITES, _Fact.FIRST)


def _in_frame(package: str, function: str, names: Mapping[str, Any]) -> Iterator[_Fact]:
    match package, function:
        case "urllib", "open" if "req" in names:
            yield from (_method(names["req"].get_method()), _Fact.FIRST)
        case "http", "request":
            yield from (_method(names["method"]), _Fact.FIRST)
        case "requests", "send":
            yield from (_method(names["request"].method), _Fact.FIRST)
        case ("urllib", "http_error_302" | "http_error_auth_reqed") | ("requests", "resolve_redirects"):
            yield _Fact.REPEATED
        case "urllib3", "urlopen":
            retries = names.get("retries") or dig(names.get("kw"), "retries")
            yield from (_method(names["method"]), _first(not _urllib3_resent(retries)))
        case "httpx", "_send_handling_redirects":
            yield from (_method(names["request"].method), _first(not names["history"]))
        case "aiohttp", "_request":
            resent = names["method"] in _RESENT_BY_AIOHTTP and not names["retry_persistent_connection"]
            yield from (_method(names["method"]), _first(not names["history"] and not resent))
        case "botocore" | "aiobotocore", "_make_api_call":
            reads = _AWS_READ.match(names["operation_name"])
            yield _Fact.READS if reads else _method(names["request_dict"]["method"])
        case "botocore" | "aiobotocore", "_send_request" if "attempts" in names:
            yield _first(names["attempts"] == 1)
        case "stripe", "_request_with_retries_internal" | "_request_with_retries_internal_async":
            yield from (_method(names["method"]), _first(names["num_retries"] == 0))
        case _ if package in _RETRY_PACKAGES:
            yield _Fact.REPEATED


def _urllib3_resent(retries: object) -> bool:
    """Whether a `Retry` has seen anything but connections that were never made."""
    return any(
        past.error is None or "ConnectTimeoutError" not in ancestry_of(past.error).names
        for past in dig(retries, "history") or ()
    )


def _method(method: object) -> _Fact:
    return _Fact.WRITES if str(method).upper() in _WRITING_METHODS else _Fact.READS


def _first(is_first: bool) -> _Fact:
    return _Fact.FIRST if is_first else _Fact.REPEATED
