"""A replay runs on the code that the workers have today."""

import os

from onward import App, needs
from tests.support.journal import events, record
from tests.support.script import settle

app = App("deploys")
FIXED = "FIXED_RELEASE" in os.environ

flow = app.flow("flow", input=int, output=str)


@flow.step()
def kept(n: int = flow.input) -> int:
    record()
    return n


@flow.step(effect=True)
def charged() -> int:
    record()
    return 1


if FIXED:

    @flow.step()
    def added() -> str:
        record()
        return "new"

    @flow.step()
    def retyped() -> str:
        record()
        return "text"

    @flow.result()
    def end(n: int = needs(kept), a: str = needs(added), b: str = needs(retyped), _c: int = needs(charged)) -> str:
        return f"{n} {a} {b}"

else:

    @flow.step()
    def dropped() -> None: ...

    @flow.step()
    def retyped() -> int:
        record()
        return 1

    @flow.result()
    def end(n: int = needs(kept), b: int = needs(retyped), _c: int = needs(charged)) -> str:
        raise KeyError("a bug")


def test_a_replay_takes_in_new_dropped_and_changed_steps(own_cluster):
    old = own_cluster.start_worker(1)
    run = flow.submit(7)
    assert settle(run).status == "FAILED"
    old.stop()
    own_cluster.start_worker(1, env={"FIXED_RELEASE": "1"})
    report = settle(run.replay())
    assert (report.status, report.value, "dropped" in report.steps) == ("COMPLETED", "7 new text", False)
    assert sorted(events(run)) == ["added", "charged", "kept", "retyped", "retyped"]
    own_cluster.assert_no_leaks()
