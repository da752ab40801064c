"""`onward dev`, for real."""

import contextlib
import os
import re
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from onward.cli.exits import Exit
from tests.support.journal import until

MODULE = """
import pathlib, time
from onward import App
app = App("mine")

@app.job()
def double(n: int) -> int:
    return 2 * n

@app.job()
def gated() -> str:
    pathlib.Path("began").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    return "through"
"""


class Dev:
    def __init__(self, log, options):
        self._log, self.family = log, []
        with log.open("w") as file:
            command = [sys.executable, "-m", "onward", "-A", "mine", "dev", "-c", "1", *options]
            self.process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)

    @property
    def log(self):
        return self._log.read_text()

    def ready(self):
        until(lambda: "mine is ready" in self.log or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log
        self.family = psutil.Process(self.process.pid).children(recursive=True)
        return self

    def child(self, word):
        return next(one for one in psutil.Process(self.process.pid).children() if word in " ".join(one.cmdline()))

    def ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def ends_with(self, code):
        assert self.process.wait(30) == code, self.log
        until(lambda: not any(map(is_alive, self.family)), 10, "the end of every process")
        assert not Path(".onward/url").exists()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.fixture
def dev(bare):
    Path("mine.py").write_text(MODULE)
    started = []

    def start(*options):
        started.append(Dev(Path(f"dev-{len(started)}.log").resolve(), options))
        return started[-1]

    yield start
    for one in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            one.family += psutil.Process(one.process.pid).children(recursive=True)
        one.process.kill()
        one.process.wait()
        for process in one.family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    sys.modules.pop("mine", None)


def test_it_serves_stops_at_ctrl_c_and_keeps_its_data(dev, bare):
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # busy is all that the test needs
            stack.enter_context(socket.create_server(("127.0.0.1", 5555)))
        first = dev().ready()
    done = bare("--name", "mine", "submit", "double", "21", "--wait", "--json").json
    assert done["value"] == 42
    pages = re.search(r"http://127.0.0.1:\d+/runs", first.log)[0]
    assert ":5555/" not in pages and done["id"] in build_opener(ProxyHandler({})).open(pages).read().decode()
    listening = {one.laddr.ip for child in first.family for one in child.net_connections() if one.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    assert stat.S_IMODE(os.stat(".onward").st_mode) == 0o700 and Path(".onward/.gitignore").read_text() == "*\n"
    assert "already runs in this folder" in bare("-A", "mine", "dev", code=Exit.SETUP).error

    running = bare("--name", "mine", "submit", "gated").out.strip()
    until(Path("began").exists)
    first.ctrl_c()
    until(lambda: "Stopping" in first.log)
    Path("go").touch()
    first.ends_with(0)
    assert "Traceback" not in first.log

    second = dev("--no-flower").ready()
    assert bare("--name", "mine", "runs", "value", done["id"]).json == 42
    (step,) = bare("--name", "mine", "runs", "show", running, "--json").json["steps"]
    assert (step["status"], step["attempts"]) == ("SUCCESS", 1) and step["worker"] in first.log
    second.process.terminate()
    second.ends_with(0)


def test_a_second_ctrl_c_does_not_wait(dev, bare, monkeypatch):
    monkeypatch.setenv("ONWARD_DRAIN", "600")
    running = dev("--no-flower").ready()
    bare("--name", "mine", "submit", "gated")
    until(Path("began").exists)
    running.ctrl_c()
    until(lambda: "Stopping" in running.log)
    running.ctrl_c()
    running.ends_with(0)


@pytest.mark.parametrize(("part", "words"), [(" worker ", "`onward worker` exited"), ("-server", "Redis exited")])
def test_the_rest_stops_when_a_part_dies(dev, part, words):
    running = dev("--no-flower").ready()
    running.child(part).kill()
    running.ends_with(Exit.FAILED)
    assert words in running.log


def test_what_a_killed_dev_left_behind_is_named(dev, bare):
    running = dev("--no-flower").ready()
    left = {running.child(" worker ").pid, running.child("-server").pid}
    running.process.kill()
    running.process.wait()
    assert set(map(int, re.findall(r"\d+", bare("-A", "mine", "dev", code=Exit.SETUP).error))) == left


def test_it_refuses_a_busy_port_and_another_server(dev, bare):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "--port" in bare("-A", "mine", "dev", "--port", busy.getsockname()[1], code=Exit.SETUP).error
    del sys.modules["mine"]
    Path(".env").write_text("ONWARD_REDIS_URL=redis://:hunter2@production\n")
    refusal = bare("-A", "mine", "dev", code=Exit.SETUP).error
    assert "ONWARD_REDIS_URL" in refusal and "hunter2" not in refusal
    Path("own.py").write_text("from onward import App\napp = App('own', url='redis://production')")
    assert "App(url=...)" in bare("-A", "own", "dev", code=Exit.SETUP).error
    assert not Path(".onward/redis.log").exists()
