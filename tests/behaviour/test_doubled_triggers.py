"""A compensator or an undo that is triggered many times, at once and again later, acts once."""

from concurrent.futures import ThreadPoolExecutor

from onward import App, needs
from onward.admin.inner import runtime_of
from onward.runtime.decisions import decide
from tests.support.journal import seen, switch_on, until
from tests.support.script import Script, act, calls, play, settle

app = App("doubled")
QUEUE = "doubled:queue:compensation*"

both = app.flow("both", input=Script, output=str)


@both.step()
def text(script: Script = both.input) -> str:
    return act(script, "text")


@text.compensate()
def mend(script: Script = both.input) -> str:
    return act(script, "mended")


@both.step()
def book(script: Script = both.input) -> str:
    return act(script, "booked")


@book.undo()
def unbook(_booking: str, script: Script = both.input) -> None:
    act(script)


@both.result()
def end(value: str = needs(text), _booking: str = needs(book), script: Script = both.input) -> str:
    return act(script, value)


def test_doubled_messages_and_decisions_act_once(own_cluster, pool):
    own_cluster.start_worker(1, "default")
    repaired = both.submit({"text": "partial", "text.compensate": "wait"})
    undone = both.submit({"end": "final", "book.undo": "wait"})
    waiting = {repaired: "text.compensate", undone: "book.undo"}
    assert [run.wait(30).status for run in waiting] == ["COMPENSATING", "FAILED"]
    client = own_cluster.redis
    (queue,) = client.keys(QUEUE)
    messages = client.lrange(queue, 0, -1)

    def trigger_again():
        client.lpush(queue, *messages * 3)
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(lambda run: decide(runtime_of(app), run.id), [*waiting] * 3))

    trigger_again()
    own_cluster.start_worker(3, "compensation")
    for run, handler in waiting.items():
        seen(run, handler)
    trigger_again()
    until(lambda: client.llen(queue) < len(messages) * 3)
    for run, handler in waiting.items():
        switch_on(run, handler)
        settle(run)
    trigger_again()
    assert play(both, text="partial")[1].value == "mended"
    until(lambda: not client.llen(queue))
    assert [calls(run, handler) for run, handler in waiting.items()] == [1, 1]
    assert (repaired.report().value, calls(repaired, "end")) == ("mended", 2)
    assert undone.report().steps["book"].status == "UNDONE"
