"""Errors whose class, or whose number from the operating system, is all that needs reading."""

import errno

from onward.coordinator.known_errors import signs
from onward.coordinator.known_errors.reading import ancestry_of, frames_of
from onward.errors import StepTimeout

# Each name is a top-level package and a class. The nearest base class of an exception decides.
_CLASSES = signs.table(
    {
        signs.UNSENT: """builtins.ConnectionRefusedError socket.gaierror urllib3.NewConnectionError
            httpx.ConnectError httpcore.ConnectError aiohttp.ClientConnectorError
            asyncpg.TargetServerAttributeNotMatched""",
        signs.UNSENT_IN_TIME: """urllib3.ConnectTimeoutError urllib3.EmptyPoolError requests.ConnectTimeout
            httpx.ConnectTimeout httpx.PoolTimeout httpcore.ConnectTimeout httpcore.PoolTimeout
            aiohttp.ConnectionTimeoutError botocore.ConnectTimeoutError sqlalchemy.TimeoutError
            psycopg.ConnectionTimeout psycopg_pool.PoolTimeout""",
        signs.REJECTED: "ssl.SSLCertVerificationError aiohttp.ClientConnectorCertificateError",
        signs.CONNECTION: """requests.ConnectionError urllib3.MaxRetryError urllib3.ProxyError httpx.ProxyError
            aiohttp.ClientConnectionError botocore.ConnectionError botocore.HTTPClientError redis.ConnectionError
            pymongo.ConnectionFailure sqlalchemy.DisconnectionError openai.APIConnectionError
            anthropic.APIConnectionError stripe.APIConnectionError kombu.OperationalError""",
        signs.PASSING: """builtins.ConnectionError ssl.SSLEOFError ssl.SSLZeroReturnError http.IncompleteRead
            http.BadStatusLine urllib.ContentTooShortError asyncio.IncompleteReadError
            smtplib.SMTPServerDisconnected urllib3.ProtocolError requests.ChunkedEncodingError
            requests.RetryError httpx.NetworkError httpx.RemoteProtocolError httpcore.NetworkError
            httpcore.RemoteProtocolError aiohttp.ServerDisconnectedError aiohttp.ClientOSError
            aiohttp.ClientPayloadError aiohttp.HttpProcessingError botocore.ConnectionClosedError
            botocore.ResponseStreamingError botocore.IncompleteReadError botocore.ChecksumError
            redis.ReadOnlyError redis.TryAgainError redis.ClusterDownError redis.MasterDownError""",
        signs.TIMEOUT: """builtins.TimeoutError subprocess.TimeoutExpired urllib3.TimeoutError requests.Timeout
            httpx.TimeoutException httpcore.TimeoutException aiohttp.ServerTimeoutError
            botocore.ReadTimeoutError redis.TimeoutError pymongo.NetworkTimeout pymongo.ExecutionTimeout""",
        signs.EXHAUSTED: """builtins.MemoryError redis.OutOfMemoryError redis.MaxConnectionsError
            psycopg_pool.TooManyRequests""",
        signs.FINAL: "redis.AuthenticationError redis.AuthorizationError",
    }
)
_ERRNOS = {
    **dict.fromkeys(
        (errno.ENETDOWN, errno.ENETUNREACH, errno.ENETRESET, errno.EHOSTUNREACH, errno.EHOSTDOWN), signs.PASSING
    ),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS), signs.EXHAUSTED),
}
# Only the call that failed tells a connect timeout from any other, and a restarting server's socket from any other
# missing file.
_CONNECTING = {("socket", "create_connection"), ("asyncio", "create_unix_connection"), ("asyncpg", "__connect_addr")}


def sign_of(error: BaseException) -> signs.Sign | None:
    """The sign of the nearest known class, else of the error's number."""
    if isinstance(error, StepTimeout):
        return signs.TIMEOUT
    if isinstance(error, TimeoutError | FileNotFoundError) and any(
        call[:2] in _CONNECTING for call in frames_of(error)
    ):
        return signs.UNSENT_IN_TIME if isinstance(error, TimeoutError) else signs.UNSENT
    if sign := next(filter(None, map(_CLASSES.get, ancestry_of(error).paths)), None):
        return sign
    return _ERRNOS.get(error.errno) if isinstance(error, OSError) and type(error.errno) is int else None
