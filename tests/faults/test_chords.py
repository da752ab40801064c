"""A fan-out that leaves its process is a Celery chord, and its join is that chord's body."""

import signal

import pytest

from tests.faults.fanning import TARGET, app, cheap, mapped, named, nested, roots  # noqa: F401
from tests.support.journal import entries, until

PROCESSES = 3
SHAPES = {flow.name: flow for flow in (named, mapped, roots, nested)}


def messages(run, kind, join="join"):
    return [one for one in entries(f"{run.id}.messages", kind) if one["join"] == join]


def assert_joined_by_chords(run):
    assert run.wait(30).value == 2
    joins = [call for call in entries(run) if call["event"].endswith("join")]
    assert len(joins) == len({call["event"] for call in joins}) > 0
    for call in joins:
        join = call["event"]
        until(lambda: len(messages(run, "header", join)) == 2, 10, f"the header of {join}")  # noqa: B023
        assert {header["group"] for header in messages(run, "header", join)} == {f"{run.id}.{join}.join"}
        assert call["pid"] in [body["pid"] for body in messages(run, "body", join)]


@pytest.mark.parametrize("trouble", ["", "retried", "fallen back"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_branches_are_a_header_and_the_join_is_its_body(cluster, shape, trouble):
    assert_joined_by_chords(SHAPES[shape].submit(trouble))


def test_a_cheap_fan_out_stays_in_its_process_unless_policy_says_chord(cluster):
    def is_chord():
        run = cheap.submit([1, 1])
        assert run.wait(30).value == 2
        return bool(messages(run, "body"))

    assert is_chord()  # nothing is measured yet
    until(lambda: not is_chord())
    app.policy.set("cheap", fan_out="chord")
    until(is_chord)
    assert all(is_chord() for _ in range(30))
    app.policy.unset("cheap", "fan_out")
    until(lambda: not is_chord())


def test_the_join_is_still_the_body_after_its_last_branch_was_handed_back(cluster):
    leaving = cluster.workers[0]
    runs = [flow.submit("handed back") for flow in (named, mapped)]
    until(lambda: entries(runs[0], "right") and any(call["key"] == 1 for call in entries(runs[1], "item")))
    leaving.process.send_signal(signal.SIGQUIT)
    cluster.start_worker(2)
    for run in runs:
        assert_joined_by_chords(run)
