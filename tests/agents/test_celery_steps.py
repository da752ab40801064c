"""Tasks of an unmodified Celery app as steps, on that app's own worker and Redis."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import uuid
from datetime import UTC, datetime

import psutil
import pytest
import redis
from celery import Celery

from onward import App, CeleryTask, DefinitionError, Limit, Retry, celery_map, celery_step, each, needs
from onward.client.report import state_of
from onward.flows.context import current
from onward.private_redis import PrivateRedis, free_port
from tests.support.cluster import ROOT
from tests.support.journal import events, record, until
from tests.support.legacy import calls, legacy, release

app = App("bridge")
PROCESSES = 1

PRICE = CeleryTask(legacy, "shop.price", terminate=True)
QUICKLY = Retry(1, backoff=0.01)


@pytest.fixture(scope="module", autouse=True)
def legacy_worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("legacy")
    with PrivateRedis(folder / "redis", port=free_port()) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEGACY_URL", server.url)
        patch.setenv("LEGACY_FOLDER", str(folder))
        command = [sys.executable, "-m", "celery", "-A", "tests.support.legacy:legacy", "worker", "-c", "3"]
        with (folder / "worker.log").open("w") as log:
            worker = subprocess.Popen(
                [*command, "-l", "INFO", "--without-mingle"], cwd=ROOT, stdout=log, stderr=log, start_new_session=True
            )
        try:
            until(lambda: " ready." in (folder / "worker.log").read_text(), 60)
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()


def quoting(name, task=PRICE, **options):
    flow = app.flow(name, input=str, output=int)

    @celery_step(flow, task, returns=int, **{"retry": QUICKLY} | options)
    def price(ticket: str = flow.input) -> dict:
        return {"ticket": ticket, "amount": 21}

    @flow.result()
    def quote(amount: int = needs(price)) -> int:
        return amount

    return flow, price


plain, _ = quoting("plain")
hurried, _ = quoting("hurried", timeout=2, retry=Retry(0))
limited, _ = quoting("limited", CeleryTask(legacy, "shop.price", {"soft_time_limit": 0.2}), retry=Retry(0))
unserved, _ = quoting("unserved", CeleryTask(legacy, "shop.price", {"queue": "nobody"}), timeout=0.3, retry=Retry(0))
misnamed, _ = quoting("misnamed", CeleryTask(legacy, "shop.prize"))
mute, _ = quoting("mute", CeleryTask(Celery("mute", broker="memory://", set_as_current=False), "shop.price"))
covered, covered_price = quoting("covered")
writing, written_price = quoting("writing")
scarce, _ = quoting("scarce", limit=Limit(concurrency=1))
fragile, _ = quoting("fragile")
fragile_write, _ = quoting("fragile_write", effect=True)


@app.around_attempt
@contextlib.contextmanager
def die_after_the_first_send(attempt):
    """By then the task is running, which its backend does not show; a quick one has ended."""
    try:
        yield
    finally:
        if attempt.flow.startswith("fragile") and attempt.step == "price" and record() == 1:
            name = current().arguments["ticket"]
            until(lambda: calls(name) and (name.startswith("held") or legacy.AsyncResult(ids(name)[0]).ready()))
            os.kill(os.getpid(), signal.SIGKILL)


@covered_price.fallback()
def list_price() -> int:
    return 50


@written_price.undo()
def refund(amount: int) -> None:
    record(f"refund {amount}")


many = app.flow("many", input=list[str], output=list[int])


@celery_map(many, PRICE, returns=int)
def prices(ticket: str = each(many.input)) -> tuple[str, int]:
    return ticket, len(ticket.partition("-")[0])


@many.result()
def listed(amounts: list[int] = needs(prices)) -> list[int]:
    return amounts


def ticket(kind):
    return f"{kind}-{uuid.uuid4().hex}"


def ids(name):
    return [call["id"] for call in calls(name)]


def is_gone(name):
    return not psutil.pid_exists(calls(name)[0]["pid"])


@pytest.mark.usefixtures("cluster")
class TestOnSharedWorkers:
    def test_the_task_is_sent_once_and_its_result_is_the_value(self):
        report = plain.submit(name := ticket("fine")).wait(20)
        assert (report.status, report.value, report.trusted) == ("COMPLETED", 42, True)
        assert report.steps["price"].attempts == len(calls(name)) == 1

    def test_waiting_holds_no_worker(self):
        run = plain.submit(name := ticket("held"))
        until(lambda: calls(name))
        assert plain.submit(ticket("fine")).wait(20).value == 42
        until(lambda: ids(name)[0] in (run.report().steps["price"].waiting or ""))
        release(name)
        assert run.wait(20).value == 42

    def test_a_result_that_cannot_be_read_is_waited_for(self, cluster):
        run = plain.submit(name := ticket("held"))
        until(lambda: calls(name))
        backend, key = redis.Redis.from_url(os.environ["LEGACY_URL"]), f"celery-task-meta-{ids(name)[0]}"
        backend.lpush(key, "makes every read an error")
        until(lambda: "cannot be read" in cluster.workers[0].log)
        backend.delete(key)
        release(name)
        assert (run.wait(20).value, len(calls(name))) == (42, 1)

    def test_a_limit_counts_the_tasks_under_way(self):
        first = scarce.submit(held := ticket("held"))
        until(lambda: calls(held))
        second = scarce.submit(behind := ticket("fine"))
        until(lambda: [(one.running, one.waiting) for one in app.limits()] == [(1, 1)])
        assert not calls(behind)
        release(held)
        assert (first.wait(20).value, second.wait(20).value) == (42, 42)

    def test_a_map_sends_a_task_an_item(self):
        assert many.submit([ticket("a"), ticket("flaky"), ticket("ccc")]).wait(20).value == [2, 10, 6]

    def test_a_passing_fault_is_retried_under_a_new_id(self):
        report = plain.submit(name := ticket("flaky")).wait(20)
        error = report.steps["price"].history()[0].error
        assert (report.value, len(set(ids(name)))) == (42, 2)
        assert (error.kind, error.type) == ("transient", "ConnectionResetError")

    def test_the_tasks_own_retry_is_one_attempt(self):
        report = plain.submit(name := ticket("retrying")).wait(20)
        assert (report.value, report.steps["price"].attempts, len(calls(name)), len(set(ids(name)))) == (42, 1, 2, 1)

    def test_a_task_whose_process_dies_is_retried(self):
        report = plain.submit(ticket("dying")).wait(40)
        assert (report.value, report.steps["price"].history()[0].error.kind) == (42, "transient")

    def test_an_unknown_exception_is_final_and_a_replay_sends_again(self):
        run = plain.submit(name := ticket("broken"))
        error = run.wait(20, settled=True).steps["price"].error
        assert (error.kind, error.type, error.message, len(calls(name))) == ("final", "OutOfStock", "no tea", 1)
        assert "raise OutOfStock" in error.traceback
        assert run.replay().wait(20).status == "FAILED"
        assert len(set(ids(name))) == 2

    def test_a_failed_task_falls_back(self):
        report = covered.submit(ticket("broken")).wait(20)
        assert (report.status, report.value) == ("COMPLETED_WITH_DEGRADATION", 50)

    @pytest.mark.parametrize(
        ("flow", "kind", "failure", "words"),
        [
            (plain, "wrong", "final", "integer"),
            (misnamed, "fine", "final", "does not have it"),
            (mute, "fine", "final", "result_backend"),
            (limited, "held", "timeout", "its own time limit"),
            (unserved, "fine", "timeout", "no result from the task shop.price"),
            (writing, "flaky", "uncertain", "the line dropped"),
        ],
    )
    def test_each_failure_has_its_kind(self, flow, kind, failure, words):
        step = flow.submit(ticket(kind)).wait(20).steps["price"]
        assert (step.error.kind, step.attempts) == (failure, 1)
        assert words in step.error.message

    def test_a_timeout_stops_the_task(self):
        report = hurried.submit(name := ticket("held")).wait(20)
        assert (report.status, report.steps["price"].error.kind) == ("FAILED", "timeout")
        until(lambda: is_gone(name))

    @pytest.mark.parametrize("in_map", [False, True])
    def test_a_cancel_stops_the_task(self, in_map):
        name = ticket("held")
        run = many.submit([name]) if in_map else plain.submit(name)
        until(lambda: calls(name))
        run.cancel()
        assert run.wait(20, settled=True).status == "CANCELLED"
        until(lambda: is_gone(name))

    def test_a_task_that_timed_out_in_its_queue_expires(self):
        assert unserved.submit(name := ticket("fine")).wait(20).status == "FAILED"
        broker = redis.Redis.from_url(os.environ["LEGACY_URL"])
        message = broker.lpop("nobody")
        task_id = json.loads(message)["headers"]["id"]
        assert json.loads(message)["headers"]["expires"] < datetime.now(UTC).isoformat()
        broker.lpush("celery", message)
        until(lambda: b"REVOKED" in (broker.get(f"celery-task-meta-{task_id}") or b""))
        assert calls(name) == []

    def test_a_cancelled_write_finishes_and_is_undone(self):
        run = writing.submit(name := ticket("held"))
        until(lambda: calls(name))
        run.cancel()
        polled = state_of(run.report().steps["price"]).started
        until(lambda: state_of(run.report().steps["price"]).started > polled)
        release(name)
        assert run.wait(20, settled=True).steps["price"].status == "UNDONE"
        assert events(run) == ["refund 42"]


def test_the_task_outlives_our_worker(own_cluster):
    worker = own_cluster.start_worker(1)
    run = plain.submit(name := ticket("held"))
    until(lambda: calls(name) and run.report().steps["price"].waiting)
    worker.kill()
    release(name)
    own_cluster.start_worker(1)
    assert (run.wait(30).value, len(calls(name))) == (42, 1)


def test_no_id_is_sent_twice_after_a_death_between_the_send_and_its_record(own_cluster):
    own_cluster.start_worker(1)
    assert fragile.submit(ended := ticket("fine")).wait(30).value == 42

    run = fragile.submit(running := ticket("held"))
    until(lambda: len(calls(running)) == 2 and is_gone(running))
    release(running)
    assert run.wait(30).value == 42

    run = fragile_write.submit(written := ticket("held"))
    assert run.wait(30).steps["price"].error.kind == "uncertain"
    release(written)
    assert (len(ids(ended)), len(ids(running)), len(set(ids(running))), len(ids(written))) == (1, 2, 2, 1)


def test_a_wrong_declaration_is_refused():
    with pytest.raises(DefinitionError, match="sets task_id itself"):
        CeleryTask(legacy, "shop.price", {"task_id": "mine"})
    with pytest.raises(DefinitionError, match="CeleryTask"):
        celery_step(App("other").flow("bare", input=None, output=None), "shop.price", returns=int)(lambda: ())
