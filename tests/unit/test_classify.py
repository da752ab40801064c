import enum
import sqlite3
import ssl
from datetime import timedelta

import httpx
import pytest
import redis
from pydantic import BaseModel

from onward.coordinator.classify import classify
from onward.errors import (
    FinalError,
    GapError,
    ResourceError,
    StepTimeout,
    TransientError,
    UncertainError,
)
from onward.statuses import Kind
from tests.support.failures import raised_by, refused_post


class SdkError(Exception):
    pass


def foreign(path, *args, **attributes):
    """An exception with the name and attributes that a library gives it, for one that the tests do not install."""
    module, _, name = path.rpartition(".")
    error = type(name, (Exception,), {"__module__": module})(*args)
    vars(error).update(attributes)
    return error


def caused(error, cause):
    error.__cause__ = error.__context__ = cause
    return error


def during(error, earlier):
    error.__context__ = earlier
    return error


def grpc(name):
    return foreign("grpc.RpcError", code=lambda: enum.Enum("StatusCode", [name])[name])


def group(*members):
    return ExceptionGroup("tasks", members)


REFUSED, DROPPED = ConnectionRefusedError, ConnectionResetError

# The exception, its kind, and its kind in a write.
KINDS = [
    (TransientError(), "transient", "transient"),
    (ResourceError(), "resource", "resource"),
    (FinalError(), "final", "final"),
    (GapError(), "gap", "gap"),
    (UncertainError(), "uncertain", "uncertain"),
    (StepTimeout(), "timeout", "uncertain"),
    (TimeoutError(), "timeout", "uncertain"),
    (MemoryError(), "resource", "uncertain"),
    (refused_post(), "transient", "transient"),
    (REFUSED(), "transient", "uncertain"),
    (DROPPED(), "transient", "uncertain"),
    (KeyError("bug"), "final", "uncertain"),
    (FileNotFoundError(2, "missing"), "final", "uncertain"),
    (SystemExit(404), "final", "uncertain"),
    (foreign("mysql.connector.errors.DatabaseError", errno=1205, sqlstate="HY000"), "transient", "uncertain"),
    (grpc("UNAVAILABLE"), "transient", "uncertain"),
    (grpc("NOT_FOUND"), "final", "uncertain"),
    (foreign("sdk.ApiError", status_code=529), "transient", "uncertain"),
    (foreign("sdk.ApiError", code=503), "final", "uncertain"),
    (foreign("sdk.ApiError", status_code=429), "resource", "uncertain"),
    (caused(httpx.ConnectError("untrusted"), ssl.SSLCertVerificationError()), "final", "uncertain"),
    (caused(SdkError(), refused_post()), "transient", "uncertain"),
    (SdkError("failed", refused_post()), "transient", "uncertain"),
    (during(SdkError(), REFUSED()), "transient", "uncertain"),
    (during(KeyError("bug"), REFUSED()), "final", "uncertain"),
    (during(KeyError("bug"), TransientError()), "final", "uncertain"),
    (during(refused_post(), REFUSED()), "transient", "transient"),
    (during(refused_post(), KeyError("cache miss")), "transient", "transient"),
    (during(refused_post(), DROPPED()), "transient", "uncertain"),
    (caused(refused_post(), caused(REFUSED(), TimeoutError())), "transient", "uncertain"),
    (during(DROPPED(), REFUSED()), "transient", "uncertain"),
    (during(redis.ConnectionError("closed by server"), REFUSED()), "transient", "uncertain"),
    (during(foreign("sdk.ApiError", status_code=409), TimeoutError()), "final", "uncertain"),
    (caused(FinalError(), DROPPED()), "final", "final"),
    (caused(TransientError(), DROPPED()), "transient", "transient"),
    (caused(SdkError(), GapError()), "gap", "gap"),
    (group(REFUSED(), group(refused_post())), "transient", "uncertain"),
    (group(TransientError(), group(ResourceError())), "resource", "resource"),
    (group(REFUSED(), DROPPED()), "transient", "uncertain"),
    (group(TransientError(), KeyError()), "final", "uncertain"),
    (during(group(TransientError()), DROPPED()), "transient", "uncertain"),
    (caused(OSError("all attempts failed"), group(REFUSED())), "transient", "uncertain"),
]


@pytest.mark.parametrize(("error", "kind", "kind_in_write"), KINDS, ids=lambda part: type(part).__name__)
def test_kinds(error, kind, kind_in_write):
    assert classify(error).kind is Kind(kind)
    assert classify(error, write=True).kind is Kind(kind_in_write)


def test_a_retry_library_in_the_traceback_may_have_sent_the_request_before():
    library = {"__name__": "tenacity"}
    exec("def reraise(error): raise error", library)
    assert classify(raised_by(library["reraise"], refused_post()), write=True).kind is Kind.UNCERTAIN


def test_a_locked_sqlite_database_is_transient_and_bad_sql_is_not(tmp_path):
    holder, waiter = (sqlite3.connect(tmp_path / "db", timeout=0) for _ in range(2))
    holder.execute("begin exclusive")
    for connection, kind in ((waiter, Kind.TRANSIENT), (holder, Kind.FINAL)):
        with pytest.raises(sqlite3.OperationalError) as raised:
            connection.execute("select * from missing")
        assert classify(raised.value).kind is kind
        connection.close()


def test_never_beats_on_which_beats_rules_which_beat_what_is_built_in():
    error = caused(SdkError(), DROPPED())
    rules = [lambda link: None, lambda link: Kind.GAP if isinstance(link, DROPPED) else None]
    assert classify(error, rules=rules).kind is Kind.GAP
    assert classify(error, rules=rules, on=[SdkError]).kind is Kind.TRANSIENT
    assert classify(error, rules=rules, on=[SdkError], never=[lambda link: True]).kind is Kind.FINAL
    assert classify(TimeoutError(), on=[OSError]).kind is Kind.TIMEOUT
    assert classify(group(KeyError(), REFUSED()), on=[KeyError]).kind is Kind.TRANSIENT
    assert classify(caused(FinalError(), DROPPED()), on=[DROPPED]).kind is Kind.FINAL


def test_in_a_write_only_a_rule_can_remove_the_doubt():
    assert classify(DROPPED(), write=True, on=[DROPPED]).kind is Kind.UNCERTAIN
    assert classify(DROPPED(), write=True, never=[DROPPED]).kind is Kind.UNCERTAIN
    assert classify(UncertainError(), write=True, on=[Exception]).kind is Kind.UNCERTAIN
    assert classify(refused_post(), write=True, never=[REFUSED]).kind is Kind.FINAL
    rules = [lambda link: Kind.TRANSIENT if isinstance(link, SdkError) else None]
    assert classify(SdkError(), write=True, rules=rules).kind is Kind.TRANSIENT
    assert classify(during(DROPPED(), SdkError()), write=True, rules=rules).kind is Kind.UNCERTAIN


def test_a_broken_predicate_or_rule_is_ignored_and_named():
    failure = classify(DROPPED("reset"), never=[lambda link: link.status], rules=[lambda link: Kind.CRASH])
    assert (failure.kind, failure.message) == (Kind.TRANSIENT, "reset")
    assert "raised AttributeError" in failure.traceback
    assert "named no kind" in failure.traceback


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [(timedelta(minutes=1), 60), (-5, 0), (float("inf"), 30 * 86400), (float("nan"), None), ("soon", None)],
)
def test_retry_after_is_a_usable_number(asked, seconds):
    assert classify(group(ResourceError(retry_after=asked), TransientError())).retry_after == seconds


class Hostile(Exception):
    def __str__(self):
        raise SystemExit

    def __getattr__(self, name):
        raise RuntimeError(name)

    def __bool__(self):
        raise RuntimeError

    def __eq__(self, other):
        raise RuntimeError


def looped():
    first, second = SdkError("first"), SdkError("second")
    caused(second, first)
    return caused(first, second)


def long_chain():
    error = SdkError("root")
    for _ in range(3000):
        error = group(caused(SdkError("é" * 3000), error))
    return error


def recursion():
    try:
        recursion_without_end()
    except RecursionError as error:
        return error


def recursion_without_end():
    recursion_without_end()


@pytest.mark.parametrize(
    "make", [Hostile, looped, long_chain, recursion, lambda: SdkError("\ud800é" * 10**6), KeyboardInterrupt]
)
def test_an_unusual_exception_leaves_a_bounded_record(make):
    error = make()
    failure = classify(error)
    assert (failure.kind, failure.type) == (Kind.FINAL, type(error).__name__)
    assert classify(error, write=True).kind is Kind.UNCERTAIN
    assert len(failure.message.encode()) <= 2048
    assert 0 < len(failure.traceback.encode()) <= 8192


def test_the_traceback_shows_the_chain_and_ends_with_the_error():
    with pytest.raises(SdkError) as raised:
        raise SdkError("outer") from recursion()
    text = classify(raised.value).traceback
    assert "RecursionError" in text
    assert text.endswith('raise SdkError("outer") from recursion()\nSdkError: outer')


def test_secrets_are_scrubbed_even_where_the_message_is_cut():
    secret = "tok" + "en-0123456789" * 8
    error = caused(SdkError("x" * 2030 + secret), SdkError(f"redis://:{'pw' * 4}@host {secret!r}"))
    failure = classify(error, secrets=[secret])
    assert "token-" not in failure.message + failure.traceback
    assert "redis://:**********@host" in failure.traceback

    class Reply(BaseModel):
        count: int

    with pytest.raises(ValueError, match="token-") as raised:
        Reply(count=secret)
    failure = classify(raised.value, secrets=[secret])
    assert failure.message.startswith("Reply: count: ")
    assert "token-" not in failure.message + failure.traceback
