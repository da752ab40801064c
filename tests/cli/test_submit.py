"""`onward submit`: one input, and JSON Lines."""

import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from onward.cli.exits import Exit
from onward.client.report import snapshot_of
from tests.cli.shop import app
from tests.support.journal import until


def stored(flow):
    return sum(app.runs.counts(flow).values())


def tickets(path, numbers):
    Path(path).write_text("".join(f'{{"number": {number}}}\n' for number in numbers))
    return Path(path).resolve()


def test_it_prints_only_the_id(operator):
    assert app.run(operator("submit", "add", '{"a": 1}').out.strip()).wait(30).value == 11


@pytest.mark.parametrize("args", [["@in.json"], ["-f", "in.json"], ["-"], ["-f", "-"]])
def test_input_comes_from_a_file_or_stdin_as_windows_saves_it(onward, args):
    saved = '\ufeff{\r\n  "id": 7,\r\n\r\n  "customer": "Åsa 李", "total": "9.90", "shipTo": "Köln"\r\n}\r\n'.encode()
    Path("in.json").write_bytes(saved)
    value = onward("submit", "echo", *args, "--wait", "--json", stdin=saved).json["value"]
    assert value == {"id": 7, "customer": "Åsa 李", "total": "9.90", "card": None, "ship_to": "Köln"}


@pytest.mark.parametrize(("args", "value"), [(["halve", "8"], 4), (["halve", '{"n": 8}'], 4), (["ping"], "pong")])
def test_a_job_takes_its_only_argument_bare_or_none(operator, args, value):
    assert operator("submit", *args, "--wait", "--json").json["value"] == value


def test_wait_exits_by_how_it_went(onward):
    assert "3 by Monday" in onward("submit", "quote", "[]", "--wait").out
    partial = onward("submit", "quote", '["delivery"]', "--wait", "--json", code=Exit.PARTIAL).json
    assert (partial["value"], partial["gaps"], partial["trusted"]) == ("3 by some day", ["delivery"], False)
    failed = onward("submit", "halve", "3", "--wait", "--json", code=Exit.FAILED).json
    assert failed["errors"] == {"halve": "ValueError: 3 is odd"} and "value" not in failed
    late = onward("submit", "parked", '{"number": 1}', "--wait", "--timeout", "50ms", code=Exit.UNFINISHED)
    assert "no worker serves the queue idle" in late.out and "no worker" in late.err


def test_a_key_gives_the_same_run(onward):
    first = onward("submit", "echo", '{"id": 41}', "--key", "41").out
    assert onward("submit", "echo", '{"id": 41}', "--key-field", "id").out == first
    assert first.strip() in onward("submit", "echo", '{"id": 42}', "--key", "41", code=Exit.REFUSED).error


def test_delay_at_and_priority_reach_the_run(onward):
    def head(*options):
        return snapshot_of(app.run(onward("submit", "ping", *options, "--json").json["id"]).report()).head

    delayed = head("--delay", "1.5h", "--priority", "high")
    assert (delayed.start_at - delayed.created, delayed.priority) == (5_400_000, "high")
    assert head("--at", "2099-01-31T09:00+01:00").start_at == datetime(2099, 1, 31, 8, tzinfo=UTC).timestamp() * 1000


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (['{"a": "x"}'], "the input of add: a"),
        (['{"a": 1, "c": 2}'], "the input of add: c"),
        (['{"a":\n}'], "line 2, column 1: not JSON"),
        (['{"a": NaN}'], "NaN is not JSON"),
        (['{"a": 1, "a": 2}'], "'a' is given twice"),
        (["[" * 100_000], "nested more than"),
        (['{"a": 1}\n{"a": 2}'], "JSON Lines need --lines"),
        (["-"], "stdin is empty"),
        (["in.json"], "a file as @FILE"),
        (["@absent.json"], "absent.json: No such file"),
        (["@."], "Is a directory"),
        ([], "add needs an input"),
        (["{}", "-f", "x"], "not both"),
        (["{}", "--lines"], "--lines needs"),
        (["{}", "--key", "a", "--key-field", "a"], "not both"),
        (["{}", "--timeout", "3"], "give both"),
        (["{}", "--delay", "soon"], "90s, 15m"),
        (["{}", "--at", "2099-01-31T09:00"], "2030-01-31T09:00Z"),
        (["{}", "--at", "2099-01-31T09:00Z", "--delay", "1"], "not both"),
        (['{"a": 1}', "--key", ""], "a key is printable text"),
        (['{"a": 1}', "--key-field", "id"], "no field 'id'"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_stored(operator, args, words):
    before = stored("add")
    assert words in operator("submit", "add", *args, code=Exit.REFUSED).err
    assert stored("add") == before


def test_a_wrong_flow_or_app_name_is_not_found(onward):
    assert "the nearest is 'add'" in onward("submit", "ad", "{}", code=Exit.NOT_FOUND).error
    assert "holds no app 'shpo'" in onward("--name", "shpo", "runs", "list", code=Exit.NOT_FOUND).error


def test_lines_as_people_save_them(operator):
    saved = '\ufeff{"id": 1, "customer": "a\u2028é"}\r\n\r\n  \r\n{"id": 2, "customer": "b"}'
    Path("orders.JSONL").write_bytes(saved.encode())
    outcomes = operator("submit", "echo", "@orders.JSONL", "--wait", "--json").json
    assert [(one["line"], one["value"]["customer"]) for one in outcomes] == [(1, "a\u2028é"), (4, "b")]


def test_waiting_for_lines_exits_by_the_worst(onward):
    ran = onward("submit", "halve", "-", "--lines", "--wait", stdin="2\n3\n4\n", code=Exit.FAILED)
    assert ran.out.split()[1::2] == ["COMPLETED", "FAILED", "COMPLETED"]
    assert ran.err == "Submitted 3 runs.\n2 COMPLETED, 1 FAILED\n"
    assert onward("submit", "halve", "-", "--lines", "--wait", "--json", stdin="\n").json == []


def test_bad_lines_are_named_and_none_is_submitted(operator):
    before = stored("halve")
    Path("n.jsonl").write_text("2\n" * 600 + '\n{"n": \n' + '"x"\n' * 11)
    lines = operator("submit", "halve", "-f", "n.jsonl", code=Exit.REFUSED).err.splitlines()
    assert lines[0] == "Error: nothing was submitted, because of 12 bad lines" and lines[-1] == "  and 2 more"
    assert "n.jsonl, line 602, column 7: not JSON" in lines[1] and "line 603: the input of halve: n" in lines[2]
    Path("n.jsonl").write_bytes(b'2\n"caf\xe9"\n')
    assert "n.jsonl, line 2: this is not UTF-8" in operator("submit", "halve", "@n.jsonl", code=Exit.REFUSED).error
    Path("n.jsonl").write_text(json.dumps([2, 4], indent=2))
    assert "one JSON document" in operator("submit", "halve", "@n.jsonl", code=Exit.REFUSED).error
    assert stored("halve") == before


def test_keyed_lines_are_submitted_once(onward):
    def submit(*orders, code=0):
        stdin = "\n".join(json.dumps({"order": order}) for order in orders)
        return onward("submit", "echo", "-", "--lines", "--key-field", "order.id", "--json", stdin=stdin, code=code)

    first = submit({"id": 901}, {"id": 902}, {"id": 901}).json
    assert [(one["key"], one["new"]) for one in first] == [("901", True), ("902", True), ("901", False)]
    assert first[0]["id"] == first[2]["id"] != first[1]["id"]
    again = submit({"id": 902}, {"id": 903})
    assert again.json[0]["id"] == first[1]["id"] and again.err == "Submitted 1 run; 1 line had a run already.\n"

    before = stored("echo")
    assert "line 2: the key '901'" in submit({"id": 904}, {"id": 901, "total": 5}, code=Exit.REFUSED).err
    assert "line 2: it has the key '904' of line 1" in submit({"id": 904}, {"id": 904, "total": 5}, code=2).err
    assert stored("echo") == before


def test_a_key_names_a_batch_and_without_one_a_finished_batch_is_new_work(onward):
    def ids(*options):
        return onward("submit", "halve", "-", "--lines", *options, stdin="2\n2\n").out.split()

    assert ids("--key", "june") == ids("--key", "june")
    assert app.runs.list(key="june:2").runs[0].id == ids("--key", "june")[1]
    assert len({*ids(), *ids()}) == 4


def test_a_wait_that_timed_out_is_taken_up_again_with_the_same_runs(onward):
    def wait():
        args = ("submit", "parked", "-", "--lines", "--wait", "--timeout", "10ms")
        return onward(*args, stdin='{"number": -1}\n{"number": -2}', code=Exit.UNFINISHED).out

    assert wait() == wait()


def test_a_line_whose_run_was_deleted_is_not_run_again(onward, shop):
    args = ("submit", "halve", "-", "--lines", "--key", "old", "--wait")
    run = onward(*args, stdin="2").out.split()[0]
    shop.redis.zadd("shop:expiry:completed", {run: 0})
    until(lambda: not shop.redis.exists(f"shop:run:{run}"))
    assert onward(*args, stdin="2").out == f"{run} DELETED\n"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_batch_goes_on_where_it_stopped(onward, shop, stop):
    total, before = 5000, stored("parked")
    path = tickets("t.jsonl", range(stop, stop + total))
    command = [sys.executable, "-m", "onward", "submit", "parked", f"@{path}"]
    with subprocess.Popen(command, env=shop.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:

        def is_under_way():
            # Redis holds each write back, so that the submit cannot finish between two looks.
            shop.redis.execute_command("CLIENT", "UNPAUSE")
            shop.redis.client_pause(2000, all=False)
            return stored("parked") > before

        until(is_under_way)
        os.kill(process.pid, stop)
        shop.redis.client_unpause()
        out, err = process.communicate()
    done = stored("parked") - before
    assert 0 < done < total
    if stop == signal.SIGINT:
        assert process.returncode == Exit.INTERRUPTED and len(out.split()) == done
        assert f"Submitted {done:,} of 5,000 lines of {path}: all before line {done + 1}." in err
    again = onward("submit", "parked", f"@{path}").out.split()
    assert again[: len(out.split())] == out.split() and len(set(again)) == total == stored("parked") - before


def test_a_redis_that_fills_up_leaves_no_doubt(onward, shop):
    before, path = stored("parked"), tickets("t.jsonl", range(10_000, 16_000))
    shop.redis.config_set("maxmemory", shop.redis.info("memory")["used_memory"] + 1_500_000)
    try:
        ran = onward("submit", "parked", f"@{path}", "--json", code=Exit.UNAVAILABLE)
    finally:
        shop.redis.config_set("maxmemory", 0)
    assert 0 < len(ran.json) == stored("parked") - before < 6000
    assert f"all before line {len(ran.json) + 1}." in ran.err and "is full" in ran.err and "same command" in ran.err
    onward("submit", "parked", f"@{path}")
    assert stored("parked") - before == 6000
