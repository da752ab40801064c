"""The kit leaves the app, the developer's Redis and the machine as it found them."""

import asyncio
import contextlib
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from celery import Celery

from onward import App, CeleryTask, PolicyError, celery_step, needs
from onward.admin.inner import runtime_of, waiting_of
from onward.testing import Kit, check
from tests.support.journal import until

app = App("isolation")


@app.job()
def double(n: int) -> int:
    return 2 * n


@double.fallback()
def added(n: int) -> int:
    return n + n


def test_the_apps_own_redis_is_never_asked_and_is_back_afterwards(tmp_path):
    url = f"unix://{tmp_path}/absent.sock"
    own = App("own", url=url)
    job = own.job()(double.__wrapped__)
    with Kit(own):
        assert job.submit(1).wait().value == 2
    with pytest.raises(ConnectionError, match=r"absent\.sock"):
        job.submit(1)


def test_another_celery_app_is_sent_nothing(tmp_path):
    mixed, legacy = App("mixed"), Celery(broker=f"redis+socket://{tmp_path}/absent.sock", set_as_current=False)
    flow = mixed.flow("invoice", input=int, output=int)

    @celery_step(flow, CeleryTask(legacy, "billing.total"), returns=int)
    def total(n: int = flow.input) -> tuple[int]:
        return (n,)

    @flow.result()
    def invoice(amount: int = needs(total)) -> int:
        return amount

    with Kit(mixed) as kit:
        assert "the kit sends no Celery task" in flow.submit(1).wait().steps["total"].error.message
        kit.returns(total, 5)
        assert flow.submit(1).wait().value == 5
    matrix = check(mixed, flow, writes=True)
    assert (matrix.problems, matrix.stubbed) == ([], ["invoice.total"])


def test_a_policy_file_applies_and_a_bad_one_leaves_the_app_alone(tmp_path):
    file, waiting = tmp_path / "policy.toml", waiting_of(app)
    file.write_text("[double]\nfallback = false\n")
    with Kit(app, policy=file) as kit:
        kit.fail(double)
        assert double.submit(1).wait().status == "FAILED"
    file.write_text("[double]\nfalback = false\n")
    with pytest.raises(PolicyError), Kit(app, policy=file):
        pass
    assert (waiting_of(app), runtime_of(app).intercept) == (waiting, None)


def test_start_and_stop_hooks_share_the_handlers_loop():
    hooked, loops = App("hooked"), []

    async def note_loop() -> None:
        loops.append(asyncio.get_running_loop())

    job = hooked.job()(hooked.on_worker_start(hooked.on_worker_stop(note_loop)))
    with Kit(hooked):
        job.submit().wait()
    assert len(loops) == 3 and len(set(loops)) == 1
    with Kit(hooked, hooks=False):
        pass
    assert len(loops) == 3


def test_the_fixture_comes_with_the_package_and_costs_nothing_unused(tmp_path):
    (tmp_path / "test_user.py").write_text(
        "import sys\n"
        "def test_unused():\n"
        "    assert not {'redis', 'celery', 'onward.api'} & sys.modules.keys()\n"
        "def test_used(onward_kit):\n"
        "    from onward import App\n"
        "    app = App('user')\n"
        "    @app.job()\n"
        "    def one() -> int: return 1\n"
        "    onward_kit(app).returns(one, 2)\n"
        "    assert one.submit().wait().value == 2\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_the_private_server_goes_with_the_process(ending):
    script = f"""
import os, redis
from onward import App
from onward.admin.inner import runtime_of
from onward.testing import Kit
with Kit(App("brief")) as kit:
    client = redis.Redis.from_url(runtime_of(kit.app).url)
    print(client.info()["process_id"], client.config_get("dir")["dir"], flush=True)
    {ending}
"""
    pid, folder = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    until(lambda: not Path(folder).exists())
    with contextlib.suppress(psutil.NoSuchProcess):
        until(lambda: psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE)
