"""The code behind the sample of steps that wait, made under 0.1.0 by `python -m tests.stored.waiting_app FILE`."""

import json
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

from celery import Celery

from onward import App, CeleryTask, celery_map, celery_step, context, each, needs
from onward.agents import Assignment, Decision, Dispatch, Role, State, Supervision, supervisor
from tests.stored.samples import dump
from tests.support.cluster import ROOT, Cluster
from tests.support.journal import events, folder, record, until

app = App("sample")
TARGET = "tests.stored.waiting_app:app"
ITEMS = list(range(12))
CENTURY = timedelta(days=36_500)


class FileCelery(Celery):
    """No worker takes its tasks. A test stores their results, in its own folder."""

    @property
    def backend(self):
        return Celery(backend=f"file://{folder()}", set_as_current=False).backend


shop = FileCelery("shop", broker="memory://", set_as_current=False)
PRICE = CeleryTask(shop, "shop.price")

quote = app.flow("quote", input=list[int], output=list[int])


@celery_step(quote, PRICE, returns=int, timeout=CENTURY)
def price() -> tuple:
    return (record("sent"),)


@celery_map(quote, PRICE, returns=int, timeout=CENTURY)
def prices(number: int = each(quote.input)) -> tuple:
    return (record("sent"),)


@quote.result()
def quoted(one: int = needs(price), more: list[int] = needs(prices)) -> list[int]:
    return [one, *more]


# No worker serves the queue "later" while a sample is made.
@app.job(queue="later")
def double(number: int) -> int:
    return 2 * number


doubling = app.flow("doubling", input=list[int], output=list[int])


@doubling.child_map(double)
def doubles(number: int = each(doubling.input)) -> int:
    record("started")
    return number


@doubling.result()
def doubled(numbers: list[int] = needs(doubles)) -> list[int]:
    return numbers


@app.job(queue="later")
def search(task: Assignment) -> str:
    return f"{task.goal} in {context().flow}"


study = app.flow("study", input=str, output=list[str])


@supervisor(study, roles=[Role(search)], budget=10)
def lead(state: State, topic: str = study.input) -> Decision:
    record("asked", round=state.round)
    dispatch = Dispatch(role="search", goal=f"{topic} {state.round}", expects="str", reason="More", budget=1)
    return Decision(dispatches=[dispatch]) if state.round < 3 else Decision(stop=True)


@study.result()
def summary(done: Supervision = needs(lead)) -> list[str]:
    return done.values(search)


def make(cluster):
    worker = cluster.start_worker(1, "default")
    runs = {
        "tasks": quote.submit([1, 2]),
        "unwanted tasks": quote.submit([1]),
        "children": doubling.submit(ITEMS),
        "unwanted children": doubling.submit(ITEMS),
        "supervised": study.submit("tea"),
    }
    until(lambda: cluster.redis.zcard("sample:runs:double:PENDING") == 2 * len(ITEMS))
    until(lambda: runs["supervised"].report().steps["lead"].children)
    until(lambda: len(events(runs["tasks"])) + len(events(runs["unwanted tasks"])) == 5)
    worker.stop()
    memos = cluster.redis.hgetall(f"sample:run:{runs['tasks'].id}:memos")
    tasks = [json.loads(memos[ref])["task_id"] for ref in sorted(memos)]
    return {"runs": {name: run.id for name, run in runs.items()}, "tasks": tasks, "keys": dump(cluster)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Cluster(app, TARGET, Path(scratch)) as own:
        Path(sys.argv[1]).write_text(json.dumps(make(own), indent=1).replace(f"{ROOT}/", "") + "\n")
