"""Getting real errors, and their kinds."""

import urllib.request

from onward.coordinator.classify import classify
from tests.support.service import refusing_port

# Longer than any name may be, so the resolver rejects it without sending a query.
UNRESOLVABLE = ".".join(["x" * 60] * 5) + ".invalid"


def raised_by(call, *args, **options):
    try:
        call(*args, **options)
    except Exception as error:
        return error
    raise AssertionError("the call succeeded")


def kinds(error):
    """Its kind outside a write, and in one."""
    return classify(error).kind, classify(error, write=True).kind


def refused_post():
    """The error of a POST whose connection was refused."""
    with refusing_port() as port:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return raised_by(opener.open, f"http://127.0.0.1:{port}", b"x")
