"""Help, naming the app, and what goes wrong before a command can begin."""

import re
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import click
import pytest

from onward.cli import loading, main
from onward.cli.exits import Exit
from onward.private_redis import free_port
from onward.settings import Settings, read_settings
from tests.cli.shop import TARGET
from tests.support.cluster import ROOT

JOB = "from onward import App\n{name} = App('mine')\n@{name}.job()\ndef double(n: int) -> int: return 2 * n\n"
WITHOUT_JSON = {"dev", "worker", "flower", "graph", "completion"}


@pytest.fixture
def module(bare):
    """Writes `mine.py` into the current folder."""
    yield Path("mine.py").write_text
    sys.modules.pop("mine", None)


def commands(group=main, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from commands(command, (*path, name)) if isinstance(command, click.Group) else [((*path, name), command)]


def test_help_imports_nothing_heavy():
    ran = subprocess.run([sys.executable, "-X", "importtime", "-m", "onward", "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert ran.stdout.startswith("Usage: onward") and "click" in imported
    assert not imported & {"pydantic", "redis", "celery", "rich", "msgspec"}


def test_every_command_has_help_and_json_and_is_in_the_manual(bare):
    manual = (ROOT / "docs/cli.md").read_text()
    for path, command in commands():
        assert command.help and "Usage:" in bare(*path, "--help").out
        assert f"`{' '.join(path)}" in manual
        options = [option.opts for option in command.params if isinstance(option, click.Option)]
        assert ["--json"] in options or path[0] in WITHOUT_JSON, path
        for names in options:
            assert any(re.search(f"{name}(?![\\w-])", manual) for name in names), (path, names)


def test_the_manual_has_every_setting_and_exit_code():
    manual = (ROOT / "docs/cli.md").read_text()
    read = {
        name for path in ROOT.glob("scheduler/**/*.py") for name in re.findall(r'get\("(ONWARD_\w+)', path.read_text())
    }
    assert set(re.findall(r"^\| `(ONWARD_\w+)`", manual, re.M)) >= read | {
        f"ONWARD_{one.upper()}" for one in Settings.model_fields
    }
    assert [int(code) for code in re.findall(r"^\| (\d+) \|", manual, re.M)] == list(Exit)


def test_version(bare):
    assert bare("--version").out == f"onward {version('onward')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"), [("onward d", ["dev", "dlq", "drill", "doctor"]), ("onward dlq replay --dr", ["--dry-run"])]
)
def test_bash_completes(typed, offered):
    script = f"""eval "$(onward completion bash)"; COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}
        _onward_completion onward; echo "${{COMPREPLY[@]}}" """
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    assert subprocess.check_output(["bash", "-c", script], env={"PATH": path}, text=True).split() == offered


def test_usage_errors_point_the_way(bare):
    assert "the nearest is 'submit'" in bare("sumbit", code=2).err
    assert "-A goes before the command" in bare("runs", "list", "-A", TARGET, code=2).err


@pytest.mark.parametrize(("name", "target"), [("app", "mine"), ("app", "mine:app"), ("jobs", "mine")])
def test_the_module_may_be_in_this_folder(bare, module, name, target):
    module(JOB.format(name=name))
    assert '"double' in bare("-A", target, "graph").out


def test_a_lazy_proxy_in_the_module_is_left_asleep(bare, module):
    module(
        f"from django.utils.functional import SimpleLazyObject as Lazy\nlazy = Lazy(lambda: 1 / 0)\n{JOB}".format(
            name="app"
        )
    )
    assert '"double' in bare("-A", "mine", "graph").out


@pytest.mark.parametrize("saved", [b"ONWARD_APP=mine\n", '\ufeff# caf\xe9\r\n\r\nONWARD_APP="mine:app"\r\n'.encode()])
def test_dot_env_names_the_app(bare, module, saved):
    module(JOB.format(name="app"))
    Path(".env").write_bytes(saved)
    assert '"double' in bare("graph").out


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "no app is named"),
        (["-A", "absent.jobs:app"], "the module 'absent.jobs', which is neither in this folder nor installed"),
        (["-A", "mine.app"], "the module 'mine.app'; write mine:app"),
        (["-A", "mine.py"], "a module's name"),
        (["-A", "./mine"], "a module's name"),
        (["-A", "mine:ap"], "no onward.App called 'ap'; it has mine:app"),
        (["-A", "mine:double"], "no onward.App called 'double'"),
        (["-A", "mine", "--name", "other"], "is the app 'mine', not 'other'"),
        (["--name", "mine"], "needs the app's code"),
    ],
)
def test_a_wrong_app_takes_one_line(bare, module, args, words):
    module(JOB.format(name="app"))
    assert words in bare(*args, "worker", code=Exit.SETUP).error


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("app = App('mine')\napp.flow('empty', input=int, output=int)", "empty"),
        ("app = App('no good')", "'no good' cannot name an app"),
        ("app = App('no good')", "(mine.py, line 2)"),
        ("app = App('mine', include=['absent'])", "includes the module 'absent'"),
    ],
)
def test_an_app_refused_at_load_takes_one_line(bare, module, source, words):
    module(f"from onward import App\n{source}\n")
    assert words in bare("-A", "mine", "graph", code=Exit.SETUP).error


def test_a_module_that_submits_as_it_is_imported_is_told_where(bare, module):
    module(JOB.format(name="app") + "double.submit(1)\n")
    error = bare("-A", "mine", "dev", code=Exit.SETUP).error
    assert "submits while it is imported" in error and error.endswith("(mine.py, line 5)")


def test_an_import_that_waits_names_its_line(bare, module, monkeypatch):
    monkeypatch.setattr(loading, "_SLOW_IMPORT", 0.5)
    monkeypatch.setattr(loading, "note", lambda line: sys.modules["mine"].told.put(line))
    module(JOB.format(name="app") + "import queue; told = queue.SimpleQueue(); line = told.get()\n")
    bare("-A", "mine", "graph")
    assert sys.modules["mine"].line.startswith("Still importing the app (mine.py, line 5).")


@pytest.mark.parametrize(
    ("source", "kind"),
    [("1 / 0", "ZeroDivisionError"), ("import absent", "ModuleNotFoundError"), ("def broken(:", "SyntaxError")],
)
def test_a_fault_in_the_users_module_keeps_its_traceback(bare, module, source, kind):
    module(f"\n{source}\n")
    err = bare("-A", "mine", "graph", code=Exit.SETUP).err
    assert 'mine.py", line 2' in err and kind in err and "importlib" not in err


@pytest.mark.parametrize("command", [("runs", "list"), ("submit", "add", "1")])
def test_a_missing_wrong_or_dead_redis_takes_one_line_without_the_password(bare, command):
    def error(code, url):
        return bare("--name", "shop", *command, code=code, ONWARD_REDIS_URL=url).error

    assert "ONWARD_REDIS_URL" in (none := error(Exit.SETUP, None)) and "onward dev" in none
    assert "cannot be read" in (wrong := error(Exit.SETUP, "http://:hunter2@localhost")) and "hunter2" not in wrong
    dead = error(Exit.UNAVAILABLE, f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert "is not available" in dead and "hunter2" not in dead


def test_a_silent_redis_is_given_up_on(bare):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        assert "not available" in bare("--name", "shop", "queues", code=Exit.UNAVAILABLE, ONWARD_REDIS_URL=url).error


def test_a_worker_refuses_a_dead_redis(bare, module):
    module(JOB.format(name="app"))
    url = f"redis://127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "onward", "-A", "mine", "worker"]
    ran = subprocess.run(command, env={"ONWARD_REDIS_URL": url}, capture_output=True, text=True, timeout=30)
    assert ran.returncode == Exit.UNAVAILABLE and len(ran.stderr.splitlines()) == 1, ran.stderr


def test_health_has_only_two_exit_codes(bare):
    bare("health", code=1)
    bare("--name", "shop", "health", code=1, ONWARD_REDIS_URL="nonsense")
    assert "ONWARD_DRAIN" in bare("health", code=1, ONWARD_NAME="shop", ONWARD_DRAIN="soon").out


def test_graph_needs_no_redis(bare):
    everything = bare("-A", TARGET, "graph").out
    assert everything.count("flowchart") == 1 and everything.count("subgraph") == 12
    assert bare("-A", TARGET, "graph", "quote").out == (
        "flowchart LR\n"
        '  subgraph f0["quote"]\n'
        '    f0in(["input"])\n'
        '    f0s0["stock"]\n'
        '    f0s1["delivery"]\n'
        '    f0s2["reply<br/>(result)"]\n'
        "    f0in --> f0s0\n"
        "    f0in --> f0s1\n"
        '    f0s1 -.-|fallback| f0s1h1("usual_delivery")\n'
        "    f0s0 --> f0s2\n"
        "    f0s1 -.->|maybe| f0s2\n"
        "  end\n"
    )
    assert "the nearest is 'quote'" in bare("-A", TARGET, "graph", "qoute", code=Exit.NOT_FOUND).error


def test_a_flow_that_cannot_load_stops_only_the_commands_that_need_it(onward, module):
    module(JOB.format(name="app") + "app.flow('broken', input=int, output=int)\n")
    run_id = onward("-A", "mine", "submit", "double", 2).out.strip()
    assert run_id in onward("-A", "mine", "runs", "list").out
    assert "double" in onward("-A", "mine", "graph", "double").out
    for args in ("submit broken 1", "graph", "doctor", "worker"):
        assert "'broken' has no result step" in onward("-A", "mine", *args.split(), code=Exit.SETUP).error


def test_a_misspelt_variable_is_named_once_with_the_nearest(bare, monkeypatch, caplog):
    Path(".env").write_text("ONWARD_DRIAN=1\nONWARD_DRAIN=2\nOTHER=3\n")
    for name in ("KEEP_COMPLETE", "EXAMPLE_DIR", "REDIS_PORT_6379_TCP", "SERVICE_HOST"):
        monkeypatch.setenv(f"ONWARD_{name}", "hunter2")
    assert read_settings().drain == read_settings().drain == 2
    assert [re.findall(r"ONWARD_(\w+)", message) for message in caplog.messages] == [
        ["KEEP_COMPLETE", "KEEP_COMPLETED"],
        ["DRIAN", "DRAIN"],
    ]
    assert "hunter2" not in caplog.text
