"""A schedule that no worker can see is refused, or warned of once Redis shows that no worker has it."""

import subprocess
import sys

import pytest

from onward import App, DefinitionError, Retry
from tests.support.cluster import Cluster

app = App("declaring")


@app.job()
def report() -> None: ...


@app.job(retry=Retry(0))
def planner() -> None:
    app.schedule("late", run=report, every=60)


app.schedule("known", run=report, cron="0 3 1 1 *", priority=9)

IMPORT = f"from {__name__} import app, report\n"
DECLARE = "app.schedule('late', run=report, every=60)"
WSGI = f"""
import wsgiref.handlers
def view(environ, start_response):
    {DECLARE}
wsgiref.handlers.CGIHandler().run(view)
"""
ASGI = f"""
import asyncio
async def view():
    {DECLARE}
asyncio.run(view())
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Cluster(app, f"{__name__}:app", tmp_path_factory.mktemp("declaring")) as cluster:
        cluster.start_worker(1)
        yield cluster


def complaints(site, script):
    done = subprocess.run([sys.executable, "-c", script], env=site.env, cwd=site.folder, capture_output=True, text=True)
    return done.stderr


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (WSGI, "a request"),
        (ASGI, "a request"),
        (f"import threading; threading.Thread(target=lambda: {DECLARE}).start()", "a request"),
        (f"report.submit(); {DECLARE}", "in use"),
    ],
    ids=["wsgi", "asgi", "thread", "after a submit"],
)
def test_it_is_refused_in_a_process_that_is_at_work(site, script, cause):
    said = complaints(site, IMPORT + script).splitlines()[-1]
    assert "DefinitionError: schedule 'late' would never fire" in said and cause in said and "include=" in said


def test_it_is_refused_in_a_step(site):
    assert "has registered its schedules already" in str(planner.submit().wait(30).steps["planner"].error)


def test_a_script_that_never_serves_is_told(site):
    assert "the schedule late does not fire" in complaints(site, IMPORT + DECLARE)


def test_a_module_that_only_the_web_process_imports_is_told_while_that_runs(site):
    (site.folder / "views.py").write_text(IMPORT + DECLARE)
    command = [sys.executable, "-c", "import views; input()"]
    options = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=site.env, cwd=site.folder, **options) as web:
        assert "the schedule late does not fire" in web.stderr.readline()
        assert web.communicate("\n")[1] == ""


def test_nothing_is_said_of_one_that_the_workers_have(site):
    (site.folder / "entry.py").write_text(IMPORT + DECLARE.replace("late", "extra"))
    worker = site.start_worker(1, env={"ONWARD_APP": "entry:app"})
    assert complaints(site, "import entry") == "" and "does not fire" not in worker.log
    assert [one.name for one in app.schedules.list()] == ["extra", "known"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"run": report.options(priority="high")}, "only for a submit"),
        ({"drill": "answer.stock", "priority": "low"}, "overlap and priority are for run"),
        ({"drill": "answer.stock", "overlap": "skip"}, "overlap and priority are for run"),
    ],
)
def test_options_that_a_tick_would_drop_are_refused(options, said):
    with pytest.raises(DefinitionError, match=said):
        App("other").schedule("nightly", every=5, **options)
