"""The recipes of docs/integrations.md, run as they are printed."""

import asyncio
import json
import types

import django
import httpx
import pytest
import sentry_sdk
from django.conf import settings
from django.db import connection, transaction
from django.db.backends.signals import connection_created

from onward import Retry, TransientError
from onward.admin.inner import runtime_of
from onward.ledger.submission import run_for_key
from tests.docs.test_examples import blocks
from tests.support.cluster import ROOT
from tests.support.journal import entries, folder, record

page = types.ModuleType("page")
exec("\n".join(blocks(ROOT / "docs/integrations.md", "python")), vars(page))
app = page.app
PROCESSES = 1
pytestmark = pytest.mark.usefixtures("cluster")


def set_up_django(database):
    if not settings.configured:
        settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}})
        django.setup()


class ToJournal(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            record("sentry", tags=event["tags"], sent=json.dumps(event["exception"]))


@app.on_worker_start
def set_up_worker():
    sentry_sdk.get_client().transport = ToJournal()
    set_up_django(folder() / "db")
    connection_created.connect(lambda **_: record("connected"), weak=False)


@app.job(retry=Retry(1, backoff=0))
def query(password: str) -> int:
    with connection.cursor() as cursor:
        cursor.execute("select 7")
        if record() == 1:
            raise TransientError("the first try fails")
        return cursor.fetchone()[0]


def test_sentry_hears_of_a_failed_attempt_and_django_reconnects_for_each():
    run = query.submit("hunter" + "2")
    assert run.wait(30).value == 7
    (event,) = entries(run, "sentry")
    assert event["tags"] == {"run": run.id, "step": "query.query", "attempt": 1}
    assert "the first try fails" in event["sent"]
    assert "hunter2" not in event["sent"]
    assert len(entries(run, "connected")) == 2


def request(method, path, **options):
    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(page.api), base_url="http://shop") as client:
            return await client.request(method, path, **options)

    return asyncio.run(send())


def test_fastapi_submits_and_awaits():
    first, again, other = (request("POST", f"/receipts/{n}", headers={"Idempotency-Key": "k"}) for n in (1, 1, 2))
    assert (first.status_code, again.json(), other.status_code) == (202, first.json(), 422)
    assert request("GET", f"/runs/{first.json()['run']}").json() == {"status": "COMPLETED"}
    assert request("GET", "/runs/unknown").status_code == 404


def test_django_submits_on_commit_only():
    set_up_django(":memory:")

    def run_of(order_id):
        return run_for_key(runtime_of(app).ledger, "send_receipt", f"order-{order_id}")

    with transaction.atomic():
        page.send_receipt_on_commit(1)
        assert not run_of(1)
    with transaction.atomic():
        page.send_receipt_on_commit(2)
        transaction.set_rollback(True)
    assert app.run(run_of(1)).wait(30).value == "receipt 1"
    assert not run_of(2)
