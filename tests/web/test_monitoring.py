"""Attempts in Flower's own task list, the metrics, and the alert rules that read them."""

import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import ROOT
from tests.support.journal import seen, until
from tests.web import flows
from tests.web.flows import app
from tests.web.support import Flower, ended

OVER = {"SUCCESS", "FAILURE", "RETRY", "REVOKED"}


def attempts(flower, run, count):
    def complete():
        tasks = flower.tasks(f"kwargs:run_id={run.id}")
        return len(tasks) >= count and all(task["state"] in OVER for task in tasks) and tasks

    return until(complete)


def samples(flower):
    return [sample for family in text_string_to_metric_families(flower.get("/metrics")) for sample in family.samples]


def total(found, name, **labels):
    return sum(one.value for one in found if one.name == name and labels.items() <= one.labels.items())


def test_each_attempt_is_a_task_with_its_worker_time_state_and_exception(flower, cluster, topic):
    run = ended(flows.order.submit(topic))
    tasks = attempts(flower, run, 8)
    assert sorted((task["name"], task["state"]) for task in tasks) == [
        ("order.confirm", "FAILURE"),
        ("order.news", "FAILURE"),
        ("order.reserve", "SUCCESS"),
        ("order.reserve", "SUCCESS"),
        ("order.stock", "FAILURE"),
        ("order.stock", "RETRY"),
        ("order.stock", "RETRY"),
        ("order.stock", "SUCCESS"),
    ]
    assert {task["worker"] for task in tasks} == {cluster.live_workers()[0].name}
    assert all(task["runtime"] > 0 for task in tasks)
    assert "FinalError: the feed is gone" in {task["exception"] for task in tasks}
    logged = {attempt.id for step in app.runs.detail(run.id).steps for attempt in step.history}
    assert {task["uuid"] for task in tasks} == logged
    assert flower.http.get(f"/task/{run.id}").headers["Location"] == f"/runs/{run.id}"
    assert flower.tasks("name:onward.") == []


def test_attempts_that_shared_a_message_are_tasks_of_their_own(flower):
    for run in flows.add.submit_many({"a": a} for a in range(30)):
        assert [task["state"] for task in attempts(flower, run, 1)] == ["SUCCESS"]
    tasks = attempts(flower, ended(flows.survey.submit(60)), 122)
    assert len(tasks) == 122
    assert sum(task["name"] == "survey.square" for task in tasks) == 60


def test_flowers_api_does_not_claim_to_reach_an_attempt(cluster):
    run = ended(flows.add.submit(0))
    with Flower(cluster, env={"FLOWER_UNAUTHENTICATED_API": "true"}) as flower:
        for action in ("revoke", "abort"):
            answer = flower.post(f"/api/task/{action}/{run.id}.add.0")
            assert answer.status_code == 409 and f"`onward runs cancel {run.id}`" in answer.text
        assert f"`onward runs show {run.id}`" in flower.http.get(f"/api/task/result/{run.id}.add.0").text
        (name,) = until(lambda: flower.http.get("/api/workers", params={"refresh": 1}).json())
        answer = flower.post("/api/task/rate-limit/onward.work", workername=name, ratelimit="1/m")
        assert answer.status_code == 403 and "`onward policy set" in answer.text


def test_a_replay_gives_new_tasks_and_a_cancel_revokes(flower):
    run = ended(flows.add.submit(1))
    ended(run.replay(from_step="add"))
    assert len(attempts(flower, run, 2)) == 2
    stopped = flows.held.submit()
    seen(stopped, "held")
    until(lambda: flower.tasks(f"kwargs:run_id={stopped.id} state:STARTED"))
    assert 'id="task-terminate"' not in flower.get(f"/task/{stopped.id}.held.0")
    stopped.cancel()
    assert [task["state"] for task in attempts(flower, stopped, 1)] == ["REVOKED"]


def test_a_step_that_waited_for_a_child_ends_in_its_real_state(flower, topic):
    run = ended(flows.errand.submit(topic))
    (task,) = until(lambda: flower.tasks(f"kwargs:run_id={run.id} state:FAILURE"))
    assert task["name"] == "errand.delegate"
    assert "is broken" in task["exception"]


def test_metrics_follow_the_ledger_beside_flowers_own(flower, topic):
    ended(flows.fragile.submit(topic))
    flows.remote.submit_many(range(3))
    where = {"app": "pages", "flow": "fragile"}

    def caught_up():
        found = samples(flower)
        ever = total(found, "onward_runs_ended_total", status="FAILED", **where)
        return ever and ever == total(found, "onward_attempts_total", kind="final", role="run", **where) and found

    found = until(caught_up)
    assert total(found, "onward_runs", status="FAILED", **where) == app.runs.counts("fragile")["FAILED"]
    assert total(found, "onward_dead_letters", **where) == len(app.dead_letters.ids(flow="fragile")) > 0
    assert total(found, "onward_step_seconds_count", **where) == total(found, "onward_attempts_total", **where)
    assert total(found, "onward_queue_depth", queue="remote") == app.runs.counts("remote")["PENDING"] >= 3
    assert total(found, "onward_queue_age_seconds", queue="remote") > 0
    assert total(found, "onward_queue_processes", queue="default") == 3
    assert 0 < total(found, "onward_redis_used_bytes") < total(found, "onward_redis_limit_bytes")
    assert (total(found, "onward_redis_full_in_seconds"), total(found, "onward_redis_evicted")) == (float("inf"), 0)
    assert total(found, "flower_events_total", task="fragile.fragile") > 0


def test_alert_rules_and_the_manual_name_only_metrics_that_exist(flower):
    exported = set(re.findall(r"^# TYPE (onward_\w+)", flower.get("/metrics"), re.MULTILINE))
    assert set(re.findall(r"\bonward_\w+", (ROOT / "config/alerts.yml").read_text())) <= exported
    assert set(re.findall(r"`(onward_\w+)`", (ROOT / "docs/inspecting.md").read_text())) == exported
