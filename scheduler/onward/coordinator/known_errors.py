"""What one exception says about a failure. Libraries are known by name, and none is imported."""

import errno
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from onward.coordinator.records import attribute, text_of
from onward.flows.errors import StepTimeout
from onward.flows.statuses import Kind

MAX_RETRY_AFTER = timedelta(days=30).total_seconds()


class Effect(Enum):
    """Whether the request that failed can have changed anything."""

    NONE = auto()
    POSSIBLE = auto()
    # Libraries use one class for refused and for dropped connections, so the error inside must tell.
    UNSTATED = auto()


class Sign(NamedTuple):
    """What a known exception means."""

    kind: Kind
    effect: Effect


_UNSENT = Sign(Kind.TRANSIENT, Effect.NONE)
_UNSENT_IN_TIME = Sign(Kind.TIMEOUT, Effect.NONE)
_REJECTED = Sign(Kind.FINAL, Effect.NONE)
_CONNECTION = Sign(Kind.TRANSIENT, Effect.UNSTATED)
_PASSING = Sign(Kind.TRANSIENT, Effect.POSSIBLE)
_TIMEOUT = Sign(Kind.TIMEOUT, Effect.POSSIBLE)
_EXHAUSTED = Sign(Kind.RESOURCE, Effect.POSSIBLE)
_FINAL = Sign(Kind.FINAL, Effect.POSSIBLE)


def _table(groups: Mapping[Sign, str]) -> dict[str, Sign]:
    return {name: sign for sign, names in groups.items() for name in names.split()}


# Each name is a top-level package and a class. The nearest base class of an exception decides.
_CLASSES = _table(
    {
        _UNSENT: """builtins.ConnectionRefusedError socket.gaierror urllib3.NewConnectionError
            httpx.ConnectError httpcore.ConnectError aiohttp.ClientConnectorError""",
        _UNSENT_IN_TIME: """urllib3.ConnectTimeoutError urllib3.EmptyPoolError requests.ConnectTimeout
            httpx.ConnectTimeout httpx.PoolTimeout httpcore.ConnectTimeout httpcore.PoolTimeout
            aiohttp.ConnectionTimeoutError botocore.ConnectTimeoutError sqlalchemy.TimeoutError
            psycopg.ConnectionTimeout psycopg_pool.PoolTimeout""",
        _REJECTED: "ssl.SSLCertVerificationError aiohttp.ClientConnectorCertificateError",
        _CONNECTION: """requests.ConnectionError urllib3.MaxRetryError urllib3.ProxyError httpx.ProxyError
            aiohttp.ClientConnectionError botocore.ConnectionError redis.ConnectionError
            valkey.ConnectionError pymongo.ConnectionFailure sqlalchemy.DisconnectionError
            openai.APIConnectionError anthropic.APIConnectionError stripe.APIConnectionError
            kombu.OperationalError""",
        _PASSING: """builtins.ConnectionError ssl.SSLEOFError ssl.SSLZeroReturnError http.IncompleteRead
            http.BadStatusLine urllib.ContentTooShortError asyncio.IncompleteReadError
            smtplib.SMTPServerDisconnected urllib3.ProtocolError requests.ChunkedEncodingError
            requests.RetryError httpx.NetworkError httpx.RemoteProtocolError httpcore.NetworkError
            httpcore.RemoteProtocolError aiohttp.ServerDisconnectedError aiohttp.ClientOSError
            aiohttp.ClientPayloadError aiohttp.HttpProcessingError botocore.ConnectionClosedError
            botocore.ResponseStreamingError botocore.IncompleteReadError redis.ReadOnlyError
            redis.TryAgainError redis.ClusterDownError""",
        _TIMEOUT: """builtins.TimeoutError subprocess.TimeoutExpired urllib3.TimeoutError requests.Timeout
            httpx.TimeoutException httpcore.TimeoutException aiohttp.ServerTimeoutError
            botocore.ReadTimeoutError redis.TimeoutError valkey.TimeoutError pymongo.NetworkTimeout
            pymongo.ExecutionTimeout""",
        _EXHAUSTED: "builtins.MemoryError redis.OutOfMemoryError redis.MaxConnectionsError",
        _FINAL: "redis.AuthenticationError redis.AuthorizationError valkey.AuthenticationError",
    }
)
# A state, or a class of states by its first two characters.
_SQLSTATES = _table(
    {
        _UNSENT: "08001 08004 57P03",
        _PASSING: "08 40000 40001 40003 40P01 55P03 57P01 57P02 57P05 25P03",
        _TIMEOUT: "57014 HYT00 HYT01",
        _EXHAUSTED: "53",
    }
)
_MYSQL_PACKAGES = frozenset({"pymysql", "MySQLdb", "mysql", "mariadb", "asyncmy"})
_MYSQL_CODES = _table(
    {
        _UNSENT: "2002 2003 2005",
        _PASSING: "1053 1205 1213 1927 2006 2013 2055 4031",
        _TIMEOUT: "3024",
        _EXHAUSTED: "1040 1203 1226",
    }
)
_GRPC_CODES = _table(
    {
        _PASSING: "UNAVAILABLE ABORTED INTERNAL",
        _TIMEOUT: "DEADLINE_EXCEEDED",
        _EXHAUSTED: "RESOURCE_EXHAUSTED",
    }
)
_ERRNOS = {
    **dict.fromkeys((errno.ENETDOWN, errno.ENETUNREACH, errno.ENETRESET, errno.EHOSTUNREACH), _PASSING),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS), _EXHAUSTED),
}
# AWS answers these with 400 or 503, not 429.
_AWS_THROTTLED = re.compile("Throttl|TooManyRequests|RequestLimitExceeded|ThroughputExceeded|SlowDown")
_NEVER_CONNECTED = re.compile(r"connection refused|^error -?\d+ connecting to|could not translate host", re.I)
_LOST_DATABASE = re.compile(
    r"(database|table|schema) is locked|connection (is |was |already )?(closed|lost|reset|timed out)"
    r"|closed the connection|terminating connection|could not (connect|receive|send)|eof detected"
    r"|consuming input failed|is starting up|is shutting down|has been closed unexpectedly",
    re.I,
)


class _Class(NamedTuple):
    sign: Sign | None
    packages: frozenset[str]
    names: frozenset[str]


@lru_cache(maxsize=512)
def _class_facts(kind: type) -> _Class:
    bases = [(str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__]
    signs = (_CLASSES.get(f"{package}.{name}") for package, name in bases)
    packages, names = map(frozenset, zip(*bases, strict=True))
    return _Class(next(filter(None, signs), None), packages, names)


def sign_of(error: BaseException) -> Sign | None:
    """What this exception alone means, or None if it is not a known one."""
    if isinstance(error, StepTimeout):
        return _TIMEOUT
    kind: type = type(error)
    facts = _class_facts(kind)
    if facts.sign:
        return facts.sign
    if isinstance(error, OSError) and type(error.errno) is int and error.errno in _ERRNOS:
        return _ERRNOS[error.errno]
    return _http_sign(error, facts) or _grpc_sign(error, facts) or _database_sign(error, facts)


def says_never_connected(error: BaseException) -> bool:
    """Whether the message says so, for libraries that keep no other trace of a refused connection."""
    return bool(_NEVER_CONNECTED.search(text_of(error)[:2000]))


def _dig(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else attribute(value, name)
    return value


_STATUS_PATHS = (
    ("status_code",),
    ("status",),
    ("http_status",),
    ("response", "status_code"),
    ("response", "status"),
    ("response", "ResponseMetadata", "HTTPStatusCode"),
)
_HEADER_PATHS = (("headers",), ("response", "headers"), ("response", "ResponseMetadata", "HTTPHeaders"))


def _http_sign(error: BaseException, facts: _Class) -> Sign | None:
    if "aiohttp" in facts.packages and error.__cause__ is not None:
        return None  # For a reply that it cannot parse, aiohttp makes up a 400.
    # Elsewhere `code` is as likely an exit code or the application's own number.
    has_code = "google" in facts.packages or any("HTTP" in name.upper() for name in facts.names)
    found = (_dig(error, *path) for path in (*_STATUS_PATHS, *([("code",)] if has_code else ())))
    status = next((one for one in found if isinstance(one, int) and 300 <= one < 600), None)
    if status is None:
        return None
    effect = Effect.NONE if 400 <= status < 500 else Effect.POSSIBLE
    aws_code = str(_dig(error, "response", "Error", "Code"))
    if status == 429 or _AWS_THROTTLED.search(aws_code):
        return Sign(Kind.RESOURCE, effect)
    passing = status == 408 or status >= 500 or aws_code.startswith("RequestTimeout")
    return Sign(Kind.TRANSIENT if passing else Kind.FINAL, effect)


def _grpc_sign(error: Any, facts: _Class) -> Sign | None:
    if "RpcError" not in facts.names or not callable(attribute(error, "code")):
        return None
    return _GRPC_CODES.get(attribute(error.code(), "name"), _FINAL)


def _database_sign(error: BaseException, facts: _Class) -> Sign | None:
    first = error.args[0] if error.args else None
    if facts.packages & _MYSQL_PACKAGES and (sign := _MYSQL_CODES.get(str(attribute(error, "errno") or first))):
        return sign
    state = attribute(error, "sqlstate") or attribute(error, "pgcode")
    if "pyodbc" in facts.packages:
        state = first
    if isinstance(state, str):
        return _SQLSTATES.get(state) or _SQLSTATES.get(state[:2], _FINAL)
    if attribute(error, "connection_invalidated") is True:
        return _PASSING
    # A wrapper's message may quote the query's parameters, so the driver's error inside is read instead.
    if facts.names & {"OperationalError", "InterfaceError"} and attribute(error, "orig") is None:
        if says_never_connected(error):
            return _UNSENT
        if _LOST_DATABASE.search(text_of(error)[:2000]):
            return _PASSING
    return None


def retry_after_of(error: BaseException) -> float | None:
    """The seconds that this exception asks for, by `retry_after` or either form of Retry-After header."""
    asked = attribute(error, "retry_after")
    with suppress(Exception):
        if asked is None:
            asked = _retry_after_header(error)
        if asked is not None:
            seconds = asked.total_seconds() if isinstance(asked, timedelta) else float(asked)
            return None if math.isnan(seconds) else min(max(seconds, 0.0), MAX_RETRY_AFTER)
    return None


def _retry_after_header(error: BaseException) -> float | None:
    for path in _HEADER_PATHS:
        if not (found := _dig(error, *path)):
            continue
        headers = {name.lower(): value for name, value in found.items()}
        if (asked := headers.get("retry-after")) is None:
            continue
        with suppress(ValueError):
            return float(asked)
        # The server's own clock is the one that the date was written by.
        now = time.time()
        with suppress(KeyError, ValueError):
            now = _timestamp(headers["date"])
        return _timestamp(asked) - now
    return None


def _timestamp(http_date: str) -> float:
    moment = parsedate_to_datetime(http_date)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
