"""Who may reach Flower, what may change things through it, and what it never shows."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
import pytest

from onward import App
from onward.values.secrets import MASK
from tests.support.cluster import Cluster
from tests.support.journal import entries, until
from tests.web import flows
from tests.web.flows import app
from tests.web.support import PASSWORD, Flower, ended

PAGES = ["/runs", "/dead-letters", "/flows", "/workers", "/tasks", "/broker"]


def changes(run):
    letter = app.runs.detail(run.id).dead_letters[0].id
    ours = [f"/runs/{run.id}/{action}" for action in ("cancel", "replay", "signal")]
    ours += [f"/dead-letters/{action}?id={letter}" for action in ("replay", "discard")]
    return [*ours, "/api/task/revoke/nothing", "/api/worker/pool/grow/nobody"]


def is_untouched(run):
    return not app.runs.detail(run.id).notes


@pytest.fixture
def failed(cluster, topic):
    return ended(flows.fragile.submit(topic))


def test_it_starts_on_loopback_and_says_where(flower):
    assert flower.url.startswith("http://127.0.0.1:")
    assert flower.log.splitlines()[0].endswith(f"Flower for pages is ready at {flower.url}/runs")


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        (["--address=0.0.0.0"], {}, "FLOWER_BASIC_AUTH"),
        ([], {"FLOWER_ADDRESS": "::"}, "FLOWER_BASIC_AUTH"),
        (["--address=0.0.0.0"], {"FLOWER_BASIC_AUTH": ""}, "user:password"),
        (["--basic-uath=ann:x"], {}, "the nearest is 'basic_auth'"),
        (["--max-tasks=many"], {}, "many"),
    ],
)
def test_unsafe_or_wrong_options_are_refused_in_one_line(cluster, options, env, words):
    result = cluster.onward("flower", *options, env=cluster.env | {"FLOWER_PORT": "0"} | env)
    assert result.returncode != 0
    assert words in result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr


def test_a_port_in_use_is_named(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = cluster.onward("flower", "--port", port)
    assert f"cannot listen on 127.0.0.1 port {port}" in result.stderr


def test_without_auth_a_foreign_host_is_refused(flower):
    for path in [*PAGES, "/metrics", "/api/tasks", "/static/favicon.ico", "/nowhere"]:
        assert flower.http.get(path, headers={"Host": "pages.example"}).status_code == 403, path
    for host in ("localhost:5555", "[::1]:5555", "127.0.0.1"):
        assert flower.http.get("/runs", headers={"Host": host}).status_code == 200, host
    assert flower.http.get("/runs", headers={"Host": "127.0.0.1.example"}).status_code == 403


def test_a_change_needs_a_post_with_a_token_from_this_site(cluster, failed):
    with Flower(cluster, env={"FLOWER_UNAUTHENTICATED_API": "true"}) as flower:
        assert "Access-Control-Allow-Origin" not in flower.http.get("/api/tasks").headers
        flower.get("/runs")
        token = {"_xsrf": flower.http.cookies["_xsrf"]}
        for path in changes(failed):
            flower.http.get(path)
            assert flower.http.post(path).status_code == 403, path
            for foreign in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
                assert flower.http.post(path, data=token, headers=foreign).status_code == 403, path
        assert is_untouched(failed)
        script = {"Cookie": "_xsrf=abcd", "X-XSRFToken": "abcd"}
        assert httpx.post(f"{flower.url}/api/task/revoke/nothing", headers=script, trust_env=False).status_code == 200
        assert flower.post(f"/runs/{failed.id}/replay").status_code == 303
        assert not is_untouched(failed)


def test_pages_are_behind_the_login_and_read_only_mode_holds(cluster, failed):
    with Flower(cluster, "--read-only", "--basic-auth", "ann:secret", login="ann:secret") as flower:
        run_pages = [f"/runs/{failed.id}{rest}" for rest in ("", "/value", "/replay")]
        for path in [*PAGES, *run_pages, "/dead-letters/replay"]:
            assert httpx.get(flower.url + path, auth=("ann", "wrong"), trust_env=False).status_code == 401, path
            page = flower.get(path)
            assert "Replay&hellip;" not in page
            assert "Replay</button>" not in page
        assert flower.http.get("/runs", headers={"Host": "pages.example"}).status_code == 200
        for path in changes(failed):
            assert flower.post(path).status_code == 403, path
        assert is_untouched(failed)
        # This Flower started after the run, and saw none of its events.
        assert "is broken" in flower.get(f"/runs/{failed.id}")
        assert failed.id in flower.get("/dead-letters")


def test_secrets_reach_their_handlers_and_no_page(flower, cluster):
    logins = [flows.Login(user=user, password=f"hunter-{user}") for user in ("ann", "mallory")]
    run = ended(flows.sign_in.submit(logins))
    assert sorted(entry["password"] for entry in entries(run)) == ["hunter-ann", "hunter-mallory"]
    tasks = until(lambda: flower.tasks(f"kwargs:run_id={run.id} state:FAILURE"))
    paths = [f"/runs/{run.id}{rest}" for rest in ("", "/value", "/value?step=first", "/items/session")]
    for path in [*paths, "/dead-letters?flow=sign_in", f"/task/{tasks[0]['uuid']}"]:
        page = flower.get(path)
        assert MASK in page, path
        assert "hunter-" not in page, path
    assert "hunter-" not in str(tasks) + flower.log + cluster.workers[0].log
    masked = flower.post(f"/runs/{run.id}/replay", input=flower.get(f"/runs/{run.id}/value"))
    assert (masked.status_code, "masked secret" in masked.text) == (400, True)


def test_the_redis_password_is_on_no_page(flower, cluster):
    runs = [ended(flows.shout.submit(f"{cluster.url} and {PASSWORD}", fail)) for fail in (False, True)]
    worker = flower.get(f"/worker/{cluster.live_workers()[0].name}")
    assert "broker_transport_options" in worker
    shown = [worker, flower.log, *map(flower.get, [*PAGES, "/metrics", *(f"/runs/{run.id}" for run in runs)])]
    for text in shown:
        assert PASSWORD not in text
        assert quote(PASSWORD, safe="") not in text


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/runs/nothing", 404, "has no run"),
        ("/runs/%00%ff", 400, ""),
        ("/runs?flow=ordre", 404, "the nearest is"),
        ("/runs?status=fine", 400, "COMPLETED"),
        ("/runs?since=noon", 400, "write a time"),
        ("/runs?cursor=x", 400, "cursor"),
        ("/flows?flow=ordre", 404, "the nearest is"),
        ("/dead-letters?offset=-1", 400, "whole number"),
        ("/dead-letters/replay?id=nothing", 404, "no dead letter"),
        ("/dead-letters/batches/nothing", 404, "no such batch"),
    ],
)
def test_a_bad_address_gets_a_reason(flower, path, status, words):
    answer = flower.http.get(path)
    assert (answer.status_code, words in answer.text) == (status, True)


def test_a_frozen_redis_holds_up_only_the_pages_that_need_it(tmp_path):
    with Cluster(App("safety"), "", tmp_path) as own, Flower(own) as flower, ThreadPoolExecutor() as threads:
        assert "No run matches" in flower.get("/runs")
        os.kill(own.server.pid, signal.SIGSTOP)
        try:
            runs, metrics = threads.submit(flower.http.get, "/runs"), threads.submit(flower.get, "/metrics")
            answered = 0
            while not runs.done():
                answered += flower.get("/healthcheck") == "OK"
            assert answered > 20
            assert (runs.result().status_code, "is not available" in runs.result().text) == (503, True)
            assert 'onward_up{app="safety"} 0.0' in metrics.result()
        finally:
            os.kill(own.server.pid, signal.SIGCONT)
        flower.get("/runs")
