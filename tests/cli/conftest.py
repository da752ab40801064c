"""The command, run in the test's own process against a real Redis and a real worker."""

import json
import os
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from onward.cli import main
from tests.cli.shop import TARGET, app
from tests.support.cluster import Cluster


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that a refusal takes."""
        (line,) = self.err.splitlines()
        return line


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Cluster(app, TARGET, tmp_path_factory.mktemp("shop")) as cluster:
        worker = cluster.start_worker(2, "default,fallback,compensation")
        yield cluster
        assert "Traceback" not in worker.log, worker.log


@pytest.fixture
def bare(monkeypatch, tmp_path):
    """Runs the command in an empty folder, with no setting. It must exit with `code`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in os.environ if name.startswith("ONWARD_") and name != "ONWARD_REDIS_SERVER"]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("COLUMNS", raising=False)

    def run(*args, code=0, stdin=None, **env):
        ran = CliRunner().invoke(main, list(map(str, args)), input=stdin, env=env, catch_exceptions=False, color=True)
        assert ran.exit_code == code, ran.output
        return Result(ran.exit_code, ran.stdout, ran.stderr)

    return run


@pytest.fixture
def onward(bare, shop, monkeypatch):
    """The same with the shop's code and its Redis."""
    monkeypatch.setenv("ONWARD_APP", TARGET)
    monkeypatch.setenv("ONWARD_REDIS_URL", shop.url)
    return bare


@pytest.fixture(params=["with code", "by name"])
def operator(request, onward, monkeypatch):
    """With the code, and without it."""
    if request.param == "by name":
        monkeypatch.delenv("ONWARD_APP")
        monkeypatch.setenv("ONWARD_NAME", "shop")
    return onward
