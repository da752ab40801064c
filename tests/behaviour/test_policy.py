"""Live policy: its three layers, what each setting does, and what is refused."""

import pytest

from onward import App, Outcome, PolicyError, Retry, context, maybe, needs
from tests.support.journal import seen, switch_on, until
from tests.support.script import Script, act, calls, play, settle, shown

app = App("policy")
pytestmark = pytest.mark.usefixtures("cluster")

flow = app.flow("flow", input=Script, output=str, timeout=60)


@flow.step(retry=Retry(1, backoff=0), timeout=30)
def fetch(script: Script = flow.input) -> str:
    return act(script, "fetched", remaining=context().remaining)


@fetch.fallback()
def cached() -> str:
    return "cached"


@fetch.compensate()
def repair() -> str:
    return "repaired"


@flow.step()
def base(script: Script = flow.input) -> str:
    return act(script, "base")


@flow.result(deadline=50)
def end(value: Outcome[str] = maybe(fetch), _base: str = needs(base)) -> str:
    return shown(value)


@app.job()
def allowed() -> float:
    return context().remaining


@pytest.fixture(autouse=True)
def plain_policy(cluster, tmp_path):
    yield
    (tmp_path / "empty.toml").touch()
    app.policy.apply(tmp_path / "empty.toml")
    for target in {setting.target for setting in app.policy.show() if setting.source == "live"}:
        app.policy.unset(target)


def in_force(target, key):
    (found,) = [one for one in app.policy.show(target) if (one.target, one.key) == (target, key)]
    return found.value, found.source


def test_live_settings_override_the_file_which_overrides_the_code(tmp_path):
    def tries():
        return calls(play(flow, fetch="transient")[0], "fetch")

    assert (in_force("flow.fetch", "max_retries"), tries()) == ((1, "code"), 2)
    app.policy.set("flow.fetch", max_retries=3, by="ann")
    (file := tmp_path / "policy.toml").write_text("[flow.fetch]\nmax_retries = 2\n")
    app.policy.apply(file, by="bob")
    assert (in_force("flow.fetch", "max_retries"), tries()) == ((3, "live"), 4)
    app.policy.unset("flow.fetch", "max_retries", by="cat")
    assert (in_force("flow.fetch", "max_retries"), tries()) == ((2, "file"), 3)
    assert [(change.action, change.by, change.settings) for change in app.policy.history(3)] == [
        ("unset", "cat", {"flow.fetch": ["max_retries"]}),
        ("apply policy.toml", "bob", {"flow.fetch": {"max_retries": 2}}),
        ("set", "ann", {"flow.fetch": {"max_retries": 3}}),
    ]


def test_switches_take_rungs_out_of_the_ladder():
    for change, status, value in [
        ({"fallback": True}, "COMPLETED_WITH_DEGRADATION", "cached"),
        ({"fallback": False}, "COMPLETED_WITH_COMPENSATION", "repaired"),
        ({"compensation": False}, "PARTIAL", "<final>"),
        ({"on_final_failure": "abort"}, "FAILED", False),
    ]:
        app.policy.set("flow.fetch", **change)
        _, report = play(flow, fetch="final")
        assert (report.status, report.has_value and report.value) == (status, value)


def test_every_process_follows_a_change_with_its_next_step():
    for timeout in (7, 70):
        app.policy.set("allowed", timeout=timeout)
        assert all(timeout / 10 < settle(run).value <= timeout for run in allowed.submit_many([()] * 20))


def test_a_run_under_way_follows_a_change_with_its_next_attempt():
    run = flow.submit({"fetch": "wait+transient,final"})
    seen(run, "fetch")
    app.policy.set("flow.fetch", fallback=False)
    switch_on(run, "fetch")
    assert settle(run).value == "repaired"


def test_a_step_can_be_moved_to_another_queue():
    app.policy.pause("queue", "fallback")
    app.policy.set("flow.base", queue="fallback")
    run = flow.submit({})
    until(lambda: run.report().steps["fetch"].status == "SUCCESS")
    assert run.report().steps["base"].waiting == "the queue fallback is paused"
    app.policy.resume("queue", "fallback")
    assert settle(run).status == "COMPLETED"


def test_a_worker_takes_up_a_queue_that_only_policy_names():
    app.policy.set("allowed", queue="brand-new")
    assert settle(allowed.submit()).status == "COMPLETED"


def test_deadline_timeout_and_fail_fast_can_be_changed():
    app.policy.set("flow.end", deadline=1)
    assert play(flow, fetch="hang")[1].value == "<timeout>"
    app.policy.unset("flow.end")
    app.policy.set("flow", fail_fast=True, timeout=55)
    _, report = play(flow, fetch="hang", base="final")
    assert (report.blockers, report.steps["fetch"].status) == (["base"], "CANCELLED")


@pytest.mark.parametrize(
    ("target", "change", "words"),
    [
        ("flwo.fetch", {"timeout": 1}, "no flow 'flwo'; the nearest is 'flow'"),
        ("flow.fecth", {"timeout": 1}, "no step 'fecth'; the nearest is 'fetch'"),
        ("flow.fetch", {"timeout": 1, "max_retry": 2}, "no setting 'max_retry'; the nearest is 'max_retries'"),
        ("flow.fetch", {"timeout": 1, "max_retries": -1}, "max_retries is -1"),
        ("flow.fetch", {"timeout": "soon"}, "timeout is 'soon'"),
        ("flow.fetch", {"fallback": "no"}, "give true or false"),
        ("flow.fetch", {"queue": "a b"}, "'a b' cannot name"),
        ("flow.fetch", {"on_final_failure": "ignore"}, "give 'skip' or 'abort'"),
        ("flow.fetch", {"kill_after": 10}, r"timeout \(30 s\) must be less than kill_after \(10 s\)"),
        ("flow", {"timeout": 20}, "must be less than the flow's timeout"),
        ("flow.end", {"on_final_failure": "skip"}, "the result always aborts"),
        ("flow.base", {"undo_timeout": 1}, "no setting 'undo_timeout'"),
        ("flow.base", {}, "at least one setting"),
    ],
)
def test_a_bad_change_is_refused_whole(target, change, words):
    before = app.policy.show(), app.policy.history()
    with pytest.raises(PolicyError, match=words):
        app.policy.set(target, **change)
    assert (app.policy.show(), app.policy.history()) == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"[flow.fetch]\ntimeout = 5\n[flow.base]\nretries = 1", "policy.toml: flow.base has no setting 'retries'"),
        (b"[flow.fetch]\ntimeout 5", "policy.toml: .*line 2.*'timeout 5'"),
        (b"timeout = 5", "timeout stands outside a table"),
        (b"[flow.fetch]\ntimeout = 90", "policy.toml: .*must be less than"),
        (b"app = 'other'", "is for the app 'other', and this is 'policy'"),
        ("[flow]".encode("utf-16"), "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_is_refused_whole(tmp_path, text, words):
    if text:
        (tmp_path / "policy.toml").write_bytes(text)
    with pytest.raises(PolicyError, match=words):
        app.policy.apply(tmp_path / "policy.toml")
    assert {setting.source for setting in app.policy.show()} == {"code"}


def test_only_a_live_setting_can_be_unset():
    app.policy.set("flow.fetch", backoff=2)
    with pytest.raises(PolicyError, match="no live setting 'timeout'"):
        app.policy.unset("flow.fetch", "timeout")
    with pytest.raises(PolicyError, match="no live settings"):
        app.policy.unset("flow.base")
