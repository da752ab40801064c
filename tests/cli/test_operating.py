"""Policy, pauses, schedules, the overview, drills and checks."""

import re
import socket
from pathlib import Path

import pytest

from onward.cli.exits import Exit
from tests.cli import shop as flows
from tests.cli.shop import TARGET, app
from tests.support.journal import until


def by(name, rows):
    return {row[name]: row for row in rows}


def test_policy_is_set_shown_and_taken_back(operator):
    changed = operator("policy", "set", "quote.stock", "max_retries=7", "fallback=false", "on_final_failure=abort")
    assert re.search(r"max_retries +7 +live", changed.out)
    live = operator("policy", "show", "--changed", "--json").json
    assert {one["key"]: one["value"] for one in live} == {
        "max_retries": 7,
        "fallback": False,
        "on_final_failure": "abort",
    }
    assert "quote.stock max_retries=7 fallback=false" in operator("policy", "history", "-n", 1).out
    assert re.search(r"max_retries +3 +code", operator("policy", "unset", "quote.stock", "max_retries").out)
    assert len(operator("policy", "unset", "quote.stock", "--json").json) == 2
    assert operator("policy", "show", "--changed", "--json").json == []


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["quote.stock", "timeout=5", "max_retrys=1"], "the nearest is 'max_retries'"),
        (["quote.stok", "timeout=5"], "the nearest is 'stock'"),
        (["quote.stock", "timeout=soon"], "timeout is 'soon'"),
        (["quote.stock", "timeout"], "not KEY=VALUE"),
        (["quote.stock", "timeout=5", "by=me"], "no setting 'by'"),
    ],
)
def test_a_bad_change_is_refused_whole(onward, args, words):
    assert words in onward("policy", "set", *args, code=Exit.REFUSED).err
    assert onward("policy", "show", "--changed", "--json").json == []


def test_a_policy_file_is_applied(onward):
    Path("p.toml").write_bytes("\ufeff# für später\r\n\r\n[quote.stock]\r\ntimeout = 9\r\n".encode())
    assert onward("policy", "apply", "p.toml", "--json").json == [
        {"target": "quote.stock", "key": "timeout", "value": 9, "source": "file"}
    ]
    Path("p.toml").write_text("[quote.stock]\ntimeout =\n")
    assert re.search("p.toml: .*line 2", onward("policy", "apply", "p.toml", code=Exit.REFUSED).error)
    Path("p.toml").write_text("")
    assert onward("policy", "apply", "p.toml", "--json").json == []


def test_pause_holds_work_until_resume(operator):
    assert operator("pause", "flow", "add").out == "Paused: flow add\n"
    run = flows.add.submit(1)
    assert "the flow add is paused" in operator("runs", "show", run.id).out
    assert operator("pause", "--json").json == [{"scope": "flow", "name": "add"}]
    assert by("name", operator("flows", "--json").json)["add"]["paused"]
    assert operator("resume", "flow", "add").out == "Nothing is paused.\n"
    assert run.wait(30).value == 11
    assert "the nearest is 'default'" in operator("pause", "queue", "defualt", code=Exit.REFUSED).error
    operator("pause", "queue", code=Exit.REFUSED)


def test_schedules(operator):
    assert re.search(r"nightly +ping +0 3 1 1 \* Europe/Berlin +in ", operator("schedules", "list").out)
    assert operator("schedules", "pause", "nightly", "--json").json["paused"]
    assert operator("schedules", "trigger", "nightly", "--wait", "--json").json["value"] == "pong"
    assert "next tick is at 20" in operator("schedules", "resume", "nightly").out
    assert not app.schedules.get("nightly").paused
    operator("schedules", "trigger", "daily", code=Exit.NOT_FOUND)


def test_the_overview(operator, shop):
    flows.quote.submit(["delivery"]).wait(30)
    run = flows.parked.submit(flows.Ticket(number=1))
    assert by("name", operator("queues", "--json").json)["idle"]["depth"] >= 1
    assert re.search(r"^idle .* no worker$", operator("queues").out, re.M)
    assert [one["pid"] for one in operator("workers", "--json").json] == [shop.workers[0].pid]
    assert "2 x prefork  serving" in operator("workers").out
    until(lambda: re.search(r"^parked +1 ", operator("flows").out, re.M))
    until(lambda: re.search(r"^delivery .* 100% .* final$", operator("flows", "quote").out, re.M))  # counted in batches
    assert re.search(r"pings +2 .*\n\n.*\nping.ping +closed +0 of 5", operator("limits").out)
    assert operator("graph", "quote").out == operator("-A", TARGET, "graph", "quote").out
    assert re.search(r"^error +queues +work waits on idle", operator("doctor", code=Exit.FAILED).out, re.M)
    run.cancel()


def test_flower_gets_its_options_and_refuses_in_one_line(shop):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        for options, words in (([], f"port {port}"), (["--no-such-option=1"], "such")):
            ran = shop.onward("--name", "shop", "flower", "--port", port, *options)
            assert ran.returncode == Exit.SETUP and words in ran.stderr and len(ran.stderr.splitlines()) == 1, (
                ran.stderr
            )


def test_health(operator):
    assert operator("health").out.startswith("ok: ")
    assert operator("--name", "other", "health", "--json", code=1).json["level"] == "error"


def test_doctor_fails_on_a_warning_only_if_strict(onward):
    assert by("name", onward("--name", "other", "doctor", "--json").json)["workers"]["level"] == "warning"
    onward("--name", "other", "doctor", "--strict", code=Exit.FAILED)


def test_a_drill_exits_by_its_fallbacks(operator):
    assert "the table is missing" in operator("drill", "quote.delivery", '["delivery"]', code=Exit.FAILED).out
    assert [one["passed"] for one in operator("drill", "--json", code=Exit.FAILED).json] == [False]
    assert re.search("passed +quote.delivery +usual_delivery", operator("drill", "quote.delivery", "[]").out)
    assert "usual_delivery passed" in operator("flows", "quote").out
    assert "STEP=JSON" in operator("drill", "quote.delivery", "[]", "--given", "3", code=Exit.REFUSED).error


def test_check_needs_no_server_and_flags_a_step_that_crashes_on_a_gap(onward):
    assert re.search(
        r"delivery fails +COMPLETED_WITH_DEGRADATION", onward("check", "quote", "[]", ONWARD_REDIS_URL=None).out
    )
    assert re.search("Problem .*end", onward("check", "halves", "[2, 4]", code=Exit.FAILED).out)
    assert onward("check", "review", '"text"', "--given", "approved=true", "--json").json["ok"]
