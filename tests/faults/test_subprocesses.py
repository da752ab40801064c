"""The processes that steps start: they work, and they are gone before the attempt's retry or reconciler begins."""

import asyncio
import functools
import multiprocessing
import os
import signal
import subprocess
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from os import system

import psutil
import pytest

from onward import App, OnwardError, Retry, TransientError, context
from tests.support.cluster import is_running
from tests.support.journal import entries, folder, record, seen, switch_on, until, wait_at

app = App("subprocesses")
PROCESSES = 2
AGAIN = Retry(1, backoff=0)
shared = {}


def pid_file(run_id):
    return folder() / f"{run_id}.pids"


def command():
    """A pipeline, and a daemon with no parent, session or environment in common with it. Three ids are noted."""
    note = f"echo $$ >> {pid_file(context().run_id)}"
    return f"(setsid env -i /bin/sh -c '{note}; exec sleep 70' &); {note}; sh -c '{note}; exec sleep 70' | cat"


def pids(run_id):
    path = pid_file(run_id)
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def started(run_id):
    return until(lambda: len(pids(run_id)) == 3 and pids(run_id))


def survivors():
    return list(filter(is_running, pids(context().run_id)))


def through_a_pool(line):
    with ProcessPoolExecutor(1) as executor:
        executor.submit(os.system, line).result()


def through_threads(line):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(subprocess.run, line, shell=True).result()


def through_a_thread(line):
    thread = threading.Thread(target=os.system, args=[line])
    thread.start()
    thread.join()


WAYS = {
    "run": lambda line: subprocess.run(line, shell=True, check=True),
    "system": lambda line: system(line),
    "posix_spawn": lambda line: os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", line], os.environ), 0),
    "pool": through_a_pool,
    "threads": through_threads,
    "thread": through_a_thread,
}


def shell(way: str = "run") -> list[int]:
    if record("call") == 1:
        WAYS[way](command())
    return survivors()


async def shell_async(way: str = "asyncio") -> list[int]:
    if record("call") == 1:
        if way == "asyncio":
            await (await asyncio.create_subprocess_shell(command())).wait()
        else:
            await asyncio.get_running_loop().run_in_executor(None, WAYS["run"], command())
    return survivors()


hasty = app.job(name="hasty", timeout=1, retry=AGAIN)(shell)
hasty_async = app.job(name="hasty_async", timeout=1, retry=AGAIN)(shell_async)
patient_async = app.job(name="patient_async")(shell_async)


@app.job(effect=True)
def upload() -> list[int]:
    record("call")
    subprocess.run(command(), shell=True, check=True)
    return [0]


@upload.reconcile()
def find_upload() -> list[int]:
    return survivors()


@app.job(retry=AGAIN)
def gives_up() -> list[int]:
    if record("call") == 1:
        shared["forgotten"] = subprocess.Popen(command(), shell=True)
        started(context().run_id)
        raise TransientError("it leaves its command running")
    return survivors()


@app.on_worker_start
def start_helpers():
    shared["executor"] = ProcessPoolExecutor(1)
    shared["helper"] = subprocess.Popen(["cat"], stdin=subprocess.PIPE)


@app.job(retry=Retry(0))
def uses_helpers(fail: bool) -> bool:
    shared["executor"].submit(abs, -1).result()
    if fail:
        raise TransientError("after it has started the executor's process")
    return shared["helper"].poll() is None


def test_a_timeout_or_an_error_ends_that_attempts_processes_and_no_others(cluster):
    children = cluster.workers[0].children()
    assert {run.wait(30).status for run in uses_helpers.submit_many([True] * 4)} == {"FAILED"}
    bystander = patient_async.submit()
    started(bystander.id)
    runs = [*hasty.submit_many(list(WAYS)), *hasty_async.submit_many(["asyncio", "executor"]), gives_up.submit()]
    for run in runs:
        assert (run.wait(60).value, len(pids(run.id))) == ([], 3)
    assert all(map(is_running, pids(bystander.id)))
    assert all(run.wait(30).value for run in uses_helpers.submit_many([False] * 4))
    bystander.cancel()
    until(lambda: not any(map(is_running, pids(bystander.id))), 10)
    assert cluster.workers[0].children() == children


@functools.cache
def echo_of(kind):
    """Starts a helper on first use, and keeps it for later steps."""
    if kind == "executor":
        executor = ProcessPoolExecutor(1)
        return lambda line: executor.submit(bytes, line).result()
    cat = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    return lambda line: cat.stdout.read(cat.stdin.write(line))


@app.job(retry=AGAIN)
def echoes(kind: str) -> str:
    answer = echo_of(kind)(b"hello")
    if record("call") == 1:
        raise TransientError("after it has started the helper")
    return answer.decode()


def test_a_helper_that_dies_with_its_first_attempt_does_not_fail_later_ones(own_cluster, pool):
    own_cluster.start_worker(1)
    for kind in ("executor", "command"):
        assert echoes.submit(kind).wait(30).value == "hello"


@app.job(timeout=0.2, retry=Retry(0))
async def outlived() -> None:
    def start_late():
        wait_at("go")
        try:
            subprocess.run("true")
        except OnwardError as error:
            record("refused", message=str(error))

    await asyncio.to_thread(start_late)


def test_a_thread_that_outlives_its_failed_attempt_starts_nothing(cluster):
    run = outlived.submit()
    assert run.wait(30).status == "FAILED"
    switch_on(run, "go")
    assert "has failed" in seen(run, "refused")["message"]


@app.job()
def leaves_two() -> list[int]:
    left = [subprocess.Popen(["sleep", "70"], start_new_session=own) for own in (True, False)]
    shared["left"] = left
    record("call")
    return [process.pid for process in left]


def test_a_killed_child_takes_its_attempts_processes_along_but_not_a_daemon_that_was_meant_to_stay(cluster):
    earlier = leaves_two.submit()
    daemon, background = map(psutil.Process, earlier.wait(30).value)
    try:
        run = upload.submit()
        started(run.id)
        assert is_running(background.pid)
        for child in {seen(one, "call")["pid"] for one in (run, earlier)}:
            os.kill(child, signal.SIGKILL)
        assert run.wait(30).value == []
        until(lambda: not is_running(background.pid), 10)
        assert is_running(daemon.pid)
    finally:
        daemon.kill()


def square(n):
    return n * n


def squares(method):
    processes = multiprocessing.get_context(method)
    with processes.Pool(2) as pool, ProcessPoolExecutor(2, processes) as executor:
        values = pool.map(square if method == "fork" else abs, [1, 2]) + list(executor.map(abs, [-3]))
    process = processes.Process(target=abs, args=[0])
    process.start()
    process.join()
    return [*values, process.exitcode]


@app.job()
def parallel(method: str) -> list[int]:
    return squares(method)


@app.job()
async def parallel_async() -> int:
    with ProcessPoolExecutor(1) as executor:
        return await asyncio.get_running_loop().run_in_executor(executor, square, 3)


def test_multiprocessing_works_in_a_step(cluster):
    assert parallel.submit("fork").wait(30).value == [1, 4, 3, 0]
    for run in parallel.submit_many(["spawn", "forkserver"]):
        assert run.wait(60).value == [1, 2, 3, 0]
    assert parallel_async.submit().wait(30).value == 9


@pytest.mark.parametrize("end", ["drain", "main", "group"])
def test_a_workers_end_takes_its_attempts_processes_along(own_cluster, pool, end):
    worker = own_cluster.start_worker(2, env={"ONWARD_DRAIN": "0.1"})
    runs = [upload.submit(), patient_async.submit()]
    commands = [pid for run in runs for pid in started(run.id)]
    if end == "drain":
        assert worker.stop() == 0
        assert not any(map(is_running, commands))
    else:
        worker.process.kill() if end == "main" else worker.signal_group(signal.SIGKILL)
        until(lambda: not any(map(is_running, commands)), 3)  # sooner than the lease lets another worker retry


@app.job()
def awaits_a_gate() -> str:
    gate = folder() / f"{context().run_id}.go"
    record("call")
    line = f"touch {pid_file(context().run_id)}; until [ -e {gate} ]; do sleep 0.01; done; echo done"
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_signal_to_the_group_lets_a_command_finish(own_cluster, pool, signum):
    worker = own_cluster.start_worker(1)
    run = awaits_a_gate.submit()
    until(pid_file(run.id).exists)
    worker.signal_group(signum)
    until(lambda: any(one.draining for one in own_cluster.live_workers()))
    switch_on(run, "go")
    assert (run.wait(30).value, len(entries(run))) == ("done\n", 1)
    assert worker.process.wait(30) == 0


def test_a_signal_to_every_process_hands_the_step_back(own_cluster, pool):
    worker = own_cluster.start_worker(1)
    run = awaits_a_gate.submit()
    until(pid_file(run.id).exists)
    worker.signal_all(signal.SIGTERM)
    assert worker.process.wait(30) == 0
    switch_on(run, "go")
    own_cluster.start_worker(1)
    report = run.wait(30)
    assert (report.value, report.steps["awaits_a_gate"].attempts) == ("done\n", 1)
