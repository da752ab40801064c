"""Inputs that are larger than the memory that a submit may take."""

import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from onward import InputError
from onward.cli.exits import Exit
from onward.values.json_text import MAX_VALUE_BYTES
from tests.cli.shop import app, echo

MB = 10**6


def stored():
    return sum(app.runs.counts("echo").values())


def order(number, size):
    return {"id": number, "customer": "x" * size}


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_lines_are_streamed_from_a_pipe_and_a_bad_last_one_is_still_named(shop):
    """The child's own peak is read, so that memory outside Python counts too."""
    script = (
        "import atexit, pathlib, re, sys; from onward.cli import main\n"
        "peak = lambda: int(re.search(r'VmHWM:\\s+(\\d+)', pathlib.Path('/proc/self/status').read_text())[1]) * 1024\n"
        "before = peak(); atexit.register(lambda: print(peak() - before, file=sys.stderr)); main()"
    )

    def submit(last):
        command = [sys.executable, "-c", script, "submit", "echo", "-", "--lines", "--delay", "7d"]
        lines = "".join(json.dumps(order(number, MB // 10)) + "\n" for number in range(1500)) + last
        done = subprocess.run(command, env=shop.env, input=lines, capture_output=True, text=True)
        assert int(done.stderr.split()[-1]) < 100 * MB < len(lines)
        return done

    before = stored()
    assert "stdin, line 1501, column 2: not JSON" in submit("{").stderr and stored() == before
    assert len(set(submit("").stdout.split())) == 1500 == stored() - before


@pytest.mark.parametrize(
    ("name", "said"),
    [("one.json", "one.json: one value may take 32 MiB"), ("one.jsonl", "line 2: one value may take 32 MiB")],
)
def test_a_value_past_the_limit_is_refused_without_reading_on(onward, name, said):
    Path(name).write_text('{"id": 1}\n[')
    os.truncate(name, 10**11)  # sparse, and far more than could be read
    assert said in onward("submit", "echo", "-f", name, code=Exit.REFUSED).error


def test_the_limit_is_on_the_value_and_not_on_its_spelling(onward):
    Path("wide.json").write_text('{"id": 1,' + " " * MAX_VALUE_BYTES + '"customer": "a"}')
    assert onward("submit", "echo", "@wide.json", "--wait", "--json").json["value"]["customer"] == "a"
    Path("dense.json").write_text("[" + "{}," * (MAX_VALUE_BYTES // 3) + "{}]")
    ran, peak = peak_of(lambda: onward("submit", "echo", "@dense.json", code=Exit.REFUSED))
    assert "give --lines" in ran.error and peak < 6 * MAX_VALUE_BYTES


def test_files_that_were_joined_keep_their_marks_and_line_ends(onward):
    Path("all.jsonl").write_bytes('\ufeff{"id": 1}\r\n\ufeff{"id": 2}\r{"id": 3, "customer": "\x85Å"}\n'.encode())
    ended = onward("submit", "echo", "@all.jsonl", "--wait", "--json").json
    assert [one["line"] for one in ended] == [1, 2, 3] and ended[2]["value"]["customer"] == "\x85Å"


def test_a_generator_is_checked_whole_without_being_held(shop):
    later, before = echo.options(delay=7 * 86400), stored()
    with pytest.raises(InputError, match=r"input 200: .*nothing was submitted"):
        later.submit_many(order(number if number < 200 else "x", MB // 10) for number in range(201))
    assert stored() == before
    orders = (order(number % 999, MB // 10) for number in range(1000))
    runs, peak = peak_of(lambda: later.submit_many(orders, key=lambda one: f"many-{one['id']}"))
    assert peak < 50 * MB and runs[0] == runs[999] and len(set(runs)) == 999 == stored() - before
