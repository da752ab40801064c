"""The shipped flows, on real workers."""

import shutil
import threading
from collections import defaultdict
from pathlib import Path

import pytest

from onward import InputError
from tests.support.cluster import ROOT, Cluster
from tests.support.script import letters_of, settle, statuses
from workers.app import app
from workers.files import FOLDER_VARIABLE, SAMPLE
from workers.order_service import OrderService
from workers.orders import URL_VARIABLE, Order, order
from workers.pipeline import Request, report
from workers.shop import Question, answer
from workers.support import Ticket, support

BOTH = Request(faults=["slow_clean", "invalid_report"])
FULL_REPORT = """# Sales by region

- east: 1209.50
- north: 134.80
- south: 174.40
- west: 289.90
Counted 10 of 12 rows.
"""
FACTS = {"stock": "12 in stock.", "delivery": "It arrives in 2 days.", "returns": "It can be returned for 30 days."}


@pytest.fixture(scope="module")
def service():
    with OrderService(seed=7) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module", autouse=True)
def examples(service, tmp_path_factory):
    home = tmp_path_factory.mktemp("examples")
    with Cluster(app, "workers.app:app", home, env={FOLDER_VARIABLE: str(home), URL_VARIABLE: service.url}) as cluster:
        for _ in range(2):
            cluster.start_worker(2, wait=False)
        for worker in cluster.workers:
            worker.ready()
        yield cluster
        cluster.assert_no_leaks()


@pytest.fixture(autouse=True)
def shipped_policy(examples):
    app.policy.apply(ROOT / "config" / "policy.toml")


def use_policy(name):
    app.policy.apply(ROOT / "config" / "policies" / f"{name}.toml")


def test_the_pipeline_writes_a_report_despite_a_flaky_source():
    outcome = settle(report.submit(Request(faults=["flaky_source"])))
    assert (outcome.status, outcome.steps["retrieve"].attempts, outcome.value.remarks) == ("COMPLETED", 2, [])
    assert outcome.value.trusted and Path(outcome.value.document.path).read_text() == FULL_REPORT


def test_a_missing_source_is_a_dead_letter_that_can_be_replayed(examples):
    run = report.submit(Request(source="late.csv"))
    assert settle(run).blockers == ["retrieve"]
    shutil.copy(SAMPLE, examples.folder / "inbox" / "late.csv")
    assert settle(app.dead_letters.replay(letters_of(app, run)[0].id)).value.document.text == FULL_REPORT
    with pytest.raises(InputError, match="source"):
        app.submit("report", {"source": "../late.csv"})


def test_skip_gives_a_partial_report_that_names_what_it_lacks():
    use_policy("skip")
    outcome = settle(report.submit(BOTH))
    assert (outcome.status, outcome.gaps) == ("PARTIAL", ["clean", "write"])
    assert [outcome.steps[name].error.kind for name in outcome.gaps] == ["timeout", "final"]
    assert "ValidationError" in outcome.steps["write"].error.traceback
    # The steps that ran were handed outcomes, and a `None` in their place would have failed them.
    assert [(outcome.steps[name].status, outcome.steps[name].attempts) for name in ("analyse", "check")] == [
        ("SUCCESS", 1)
    ] * 2
    assert outcome.value.remarks == ["no row was counted", "no report was written"]


def test_fallback_gives_a_report_that_the_check_does_not_trust():
    use_policy("fallback")
    outcome = settle(report.submit(Request(faults=["slow_clean"])))
    assert (outcome.status, outcome.steps["clean"].status) == ("COMPLETED_WITH_DEGRADATION", "DEGRADED")
    assert not outcome.value.trusted and "Counted 7 of 12 rows." in outcome.value.document.text


def test_compensation_ends_the_main_path_at_once_and_repairs_the_report_afterwards():
    use_policy("compensate")
    app.policy.pause("queue", "compensation")
    run = report.submit(BOTH)
    early = run.wait(30)
    app.policy.resume("queue", "compensation")
    assert (early.status, early.value.remarks) == ("COMPENSATING", ["no row was counted", "the report is a draft"])
    outcome = settle(run)
    assert (outcome.status, outcome.gaps, outcome.value.remarks) == ("COMPLETED_WITH_COMPENSATION", [], [])
    assert Path(outcome.value.document.path).read_text() == outcome.value.document.text == FULL_REPORT


def test_the_shop_says_which_source_is_down_or_hangs_and_gives_the_rest():
    runs = {
        (manner, source): answer.submit(Question(product="kettle", trouble={manner: [source]}))
        for manner in ("down", "hanging")
        for source in FACTS
    }
    for (manner, source), run in runs.items():
        outcome = settle(run)
        said = outcome.value.model_dump()
        assert (outcome.status, outcome.gaps) == ("PARTIAL", [source])
        assert outcome.steps[source].error.kind == {"down": "transient", "hanging": "timeout"}[manner]
        assert "unknown" in said.pop(source)
        assert said.pop("can_check_out") == (source == "returns")
        assert said == {name: fact for name, fact in FACTS.items() if name != source}


def test_a_true_answer_of_none_is_no_gap():
    outcome = settle(answer.submit(Question(product="earrings")))
    assert (outcome.status, outcome.trusted, outcome.value.returns) == ("COMPLETED", True, "It cannot be returned.")


def test_the_shops_sources_are_all_waited_for_at_once():
    outcome = settle(answer.submit(Question(product="kettle", trouble={"latency": 1.2})))
    assert outcome.value.model_dump() == FACTS | {"can_check_out": True}
    spans = [(one.started.timestamp(), one.seconds) for name in FACTS for one in outcome.steps[name].history()]
    assert max(start for start, _ in spans) < min(start + seconds for start, seconds in spans)


def test_support_can_do_without_the_news_but_not_without_the_policy():
    outcome = settle(support.submit(Ticket(order="A-100", trouble={"down": ["news"]})))
    assert (outcome.status, outcome.gaps) == ("PARTIAL", ["news"])
    assert "refunded. We could not check" in outcome.value
    outcome = settle(support.submit(Ticket(order="A-100", trouble={"down": ["news", "policy"]})))
    assert (outcome.status, outcome.blockers, outcome.steps["write"].history()) == ("FAILED", ["policy"], [])
    assert statuses(outcome) == {"order": "SUCCESS", "policy": "FAILED_FINAL", "news": "SKIPPED", "write": "BLOCKED"}


def test_each_of_a_thousand_orders_is_charged_once_or_fully_refunded(service):
    orders = [Order(id=f"order-{number}", product="kettle", cents=100 + number) for number in range(1000)]
    outcomes = [run.wait(120, settled=True) for run in order.submit_many(orders)]
    writes = defaultdict(list)
    for write in service.writes.values():
        writes[write.order].append((write.collection, write.cents, write.reversed))
    for bought, outcome in zip(orders, outcomes, strict=True):
        refused = outcome.status == "FAILED"
        made = ["reservations", "charges"] if refused else ["reservations", "charges", "shipments"]
        assert writes[bought.id] == [(collection, bought.cents, refused) for collection in made]
        assert outcome.blockers == ["ship"] * refused
    faults = [call.fault for call in service.calls if (call.method, call.collection) == ("POST", "charges")]
    assert min(faults.count("dropped after"), faults.count("dropped before")) > 50
    assert 50 < sum(outcome.status == "FAILED" for outcome in outcomes) < 200
