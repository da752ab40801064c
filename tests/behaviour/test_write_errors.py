"""Writes through real clients on real workers, against a service that counts what it applied."""

import pytest

from onward import NOTHING, App, Nothing, Retry
from tests.support import http_clients
from tests.support.script import QUICK, settle, topics
from tests.support.service import LOST, Reply, Service, see_other

app = App("write_errors")
pytestmark = pytest.mark.usefixtures("cluster")
PROCESSES = 1


@app.job(effect=True, retry=QUICK)
def charge(client: str, url: str) -> str:
    getattr(http_clients, client)(url)
    return "charged"


@app.job(effect=True, retry=QUICK)
def store(url: str) -> str:
    from tests.support.sdks import with_botocore

    with_botocore(url, retries=2)
    return "stored"


@store.fallback()
def store_elsewhere(url: str) -> str:
    http_clients.with_requests(url)
    return "stored elsewhere"


@app.job(retry=Retry(2, backoff=20))
def book(url: str) -> str:
    http_clients.with_httpx(url)
    return "booked"


@book.reconcile()
def find_booking(url: str) -> str | Nothing:
    try:
        http_clients.with_httpx(url, "GET")
    except http_clients.httpx.HTTPStatusError:
        return NOTHING
    return "found"


@app.job(retry=Retry(2, backoff=20, max_backoff=30))
def quote(url: str) -> str:
    http_clients.with_requests(url, "GET")
    return "live"


@quote.fallback()
def cached_quote() -> str:
    return "cached"


@pytest.mark.parametrize("client", ["with_urllib", "with_requests", "with_httpx", "with_httpx2", "with_aiohttp"])
def test_a_write_whose_redirect_fails_happens_once_and_one_that_was_rejected_is_retried(client):
    with Service(*[see_other(), Reply(429)] * 3) as service:
        run = charge.submit(client, service.url)
        settle(run)
    assert (service.effects, topics(app, run)) == (1, [("charge", "uncertain")])

    with Service(Reply(429), Reply(201, applied=True)) as service:
        assert settle(charge.submit(client, service.url)).value == "charged"
    assert service.effects == 1


def test_no_fallback_writes_after_an_sdk_lost_a_reply_and_its_retry_was_rejected():
    rejected = Reply(400, body={"__type": "ConditionalCheckFailedException"})
    with Service(LOST, rejected, Reply(201, applied=True)) as service:
        run = store.submit(service.url)
        settle(run)
    assert (service.effects, topics(app, run)) == (1, [("store", "uncertain")])


def test_a_reconciler_settles_a_conflict():
    with Service(Reply(409), Reply(200)) as service:
        assert settle(book.submit(service.url)).value == "found"
    with Service(Reply(409, {"retry-after-ms": "10"}), Reply(404), Reply(201)) as service:
        report = settle(book.submit(service.url))
    assert report.value == "booked"
    assert report.steps["book"].history()[1].decision.endswith("retry in 0.01 s")


def test_a_short_retry_after_is_waited_for_and_a_long_one_goes_to_the_fallback():
    with Service(Reply(429, {"Retry-After": "0.1"}), Reply(403, {"Retry-After": "3600"})) as service:
        report = settle(quote.submit(service.url))
    first, second, _ = report.steps["quote"].history()
    assert first.decision.endswith("retry in 0.1 s") and second.decision.endswith("sent to fallback")
    assert report.value == "cached"
