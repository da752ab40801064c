"""The policy file that a worker brings as it starts."""

import pytest

from onward import App, PolicyError, context
from tests.support.script import settle

app = App("filed")


@app.job()
def allowed() -> float:
    return context().remaining


def timeout():
    return next(setting.value for setting in app.policy.show("allowed") if setting.key == "timeout")


@pytest.fixture
def file(own_cluster, monkeypatch):
    monkeypatch.chdir(own_cluster.folder)
    (own_cluster.folder / "config").mkdir()
    return own_cluster.folder / "config" / "policy.toml"


def test_a_starting_worker_applies_its_file(own_cluster, file):
    file.write_text("\ufeff[allowed]\r\ntimeout = 50\r\n")
    own_cluster.start_worker(1)
    assert 5 < settle(allowed.submit()).value <= 50


def test_a_restart_keeps_a_file_that_was_applied_since_and_a_new_release_replaces_it(file, tmp_path):
    file.write_text("[allowed]\ntimeout = 50")
    app.announce()
    (tmp_path / "urgent.toml").write_text("[allowed]\ntimeout = 5")
    app.policy.apply(tmp_path / "urgent.toml")
    app.announce()
    assert timeout() == 5
    file.write_text("[allowed]\ntimeout = 60")
    app.announce()
    assert timeout() == 60


def test_another_apps_file_is_passed_over_and_a_bad_one_stops_the_start(file, caplog):
    file.write_text("app = 'other'\n[report]\ntimeout = 50")
    app.announce()
    assert timeout() == 600 and "is for the app 'other'" in caplog.text
    file.write_text("[allowed]\ntimeuot = 50")
    with pytest.raises(PolicyError, match="the nearest is 'timeout'"):
        app.announce()
