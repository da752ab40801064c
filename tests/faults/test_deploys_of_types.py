"""Values that meet another release than the one that wrote them."""

import pytest

from tests.faults.retyped import Approved, app, release
from tests.support.cluster import attach
from tests.support.journal import until

__all__ = ["app"]

TARGET = "tests.faults.retyped:app"
NEW = {"RELEASE": "new"}


@pytest.fixture
def releases(own_cluster):
    both = release(False), release(True)
    for one in both:
        attach(one.app, own_cluster.url)
    return both


def waits(run, step, cause):
    until(lambda: cause in (run.report().steps[step].waiting or ""), what=f"{step} to wait for {cause}")


def test_new_input_waits_for_a_new_worker_unless_the_old_one_loses_nothing(own_cluster, releases, pool):
    _, new = releases
    old_worker = own_cluster.start_worker(1)
    gift = new.Order(item="a", gift=True)
    loud, wrapped, coded = new.greet.submit("a", loud=True), new.pack.submit(gift), new.find.submit("007")
    many = new.packs.submit([new.Order(item="b"), gift])
    assert new.greet.submit("a").wait(30).value == "a old"
    assert new.pack.submit(new.Order(item="a")).wait(30).value == "{'item': 'a'} old"
    assert new.find.submit(7).wait(30).value == "7"
    for run, step, cause in ((loud, "greet", "loud"), (wrapped, "pack", "order.gift"), (coded, "find", "code")):
        waits(run, step, cause)
    until(lambda: any(item.ok for item in many.report().steps["label"].items()))

    own_cluster.start_worker(1, env=NEW)
    for run, value in ((loud, "a True new"), (wrapped, "{'item': 'a', 'gift': True} new"), (coded, "'007'")):
        report = run.wait(30)
        assert (report.value, [step.attempts for step in report.steps.values()]) == (value, [1])
    assert many.wait(30).value == ["{'item': 'b'} old", "{'item': 'a', 'gift': True} new"]
    assert "Traceback" not in old_worker.log


def test_queued_work_and_stored_values_go_on_under_wider_types(own_cluster, releases, pool):
    old, new = releases
    old_worker = own_cluster.start_worker(1, "early")
    counted, secret, judged, made = (
        old.count.submit(),
        old.token.submit(),
        old.judged.submit(None),
        old.made.submit(None),
    )
    until(lambda: judged.report().steps["judge"].has_value and made.report().steps["make"].has_value)
    filed = old.file.submit(Approved(id=1))
    old_worker.kill()

    own_cluster.start_worker(1, env=NEW)
    assert filed.wait(30).value == "Approved(id=1)"
    assert (counted.wait(30).status, counted.report().value) == ("COMPLETED", None)
    assert judged.wait(30).value == "Approved(id=1) new"
    assert new.app.run(judged.id).report().steps["judge"].value == old.judge()
    assert made.wait(30).value == "{'item': 'a'} new"  # it is the new release that removed the field
    secret.wait(30)
    assert new.app.run(secret.id).report().value.get_secret_value() == "hunter2"
    assert old.app.runs.value(secret.id, "token") == "**********"


def test_an_old_worker_leaves_what_a_new_one_wrote_into_an_old_run(own_cluster, releases):
    old, _ = releases
    own_cluster.start_worker(1, "late")
    own_cluster.start_worker(1, "early", env=NEW)
    judged, made = old.judged.submit(None), old.made.submit(None)
    waits(judged, "tell", "was stored as Approved | Rejected")
    waits(made, "ship", "gift")
    own_cluster.start_worker(1, "late", env=NEW)
    assert judged.wait(30).value == "Rejected(id=1) new"
    assert made.wait(30).value == "{'item': 'a', 'gift': True} new"


def test_an_old_parent_waits_with_a_new_childs_value(own_cluster, releases):
    own_cluster.start_worker(1, "parents")
    own_cluster.start_worker(1, "late", env=NEW)
    run = releases[0].parent.submit(None)
    waits(run, "below", "cannot read")
    own_cluster.start_worker(1, "parents", env=NEW)
    assert run.wait(30).value == "None new"
