"""The code behind the stored samples. A release's samples must keep opening under it."""

import time
from datetime import timedelta
from decimal import Decimal

from onward import App, Breaker, FinalError, Limit, Retry, TransientError, each, needs
from onward.agents import Assignment, Decision, Dispatch, Role, State, Supervision, supervisor
from tests.support.journal import folder, record, wait_at

app = App("sample")


def is_mended():
    return (folder() / "mended").exists()


@app.job()
def double(amount: Decimal) -> Decimal:
    return amount * 2


@app.job(retry=Retry(1, backoff=2))
def flaky() -> str:
    if not is_mended():
        raise TransientError("not yet")
    return "at last"


order = app.flow("order", input=str, output=str)


@order.step(effect=True)
def charge(name: str = order.input) -> str:
    return f"receipt for {name}"


@charge.undo()
def refund(receipt: str) -> None:
    record("refund")


@order.result()
def ship(receipt: str = needs(charge)) -> str:
    if not is_mended():
        raise FinalError("no carrier")
    return f"shipped on {receipt}"


batch = app.flow("batch", input=list[int], output=int)


@batch.map(key=str, limit=Limit(concurrency=1))
def part(number: int = each(batch.input)) -> int:
    if number == 2 and not is_mended():
        record("held")
        wait_at("never")
    return number


@batch.result()
def total(numbers: list[int] = needs(part)) -> int:
    return sum(numbers)


review = app.flow("review", input=Decimal, output=str)
approved = review.signal("approved", bool)


@review.child(double)
def doubled(amount: Decimal = review.input) -> Decimal:
    return amount


@review.result()
def verdict(amount: Decimal = needs(doubled), yes: bool = needs(approved)) -> str:
    return f"{amount} {yes}"


# No worker serves the queue "later" while a sample is made.
@app.job(queue="later")
def note(number: int) -> int:
    record()
    return number


@app.job()
def memo(text: str) -> str:
    return text.upper()


app.schedule("yearly", run=memo, input={"text": "tick"}, every=timedelta(days=365))


@app.celery.task(name="sample.plain", ignore_result=True)
def plain(text):
    with (folder() / "plain").open("a") as file:
        file.write(text)


def hang_until_mended():
    record()
    if not is_mended():
        wait_at("never")


def fail_until_mended():
    if not is_mended():
        raise TransientError("not yet")


PATIENT = Retry(50, backoff=1, max_backoff=1)


@app.job(effect=True)
def transfer() -> str:
    hang_until_mended()
    return "sent"


@app.job(retry=PATIENT, breaker=Breaker(failures=1, reset_after=2))
def guarded() -> str:
    fail_until_mended()
    return "through"


parent = app.flow("parent", input=int, output=list[int])


@parent.child(note)
def noted(number: int = parent.input) -> int:
    return number


@parent.step()
def near(number: int = parent.input) -> int:
    return number + 1


@parent.step(queue="later")
def far(number: int = parent.input) -> int:
    return number + 2


@parent.result()
def joined(a: int = needs(noted), b: int = needs(near), c: int = needs(far)) -> list[int]:
    return [a, b, c]


def declare_map(name, **options):
    flow = app.flow(name, input=list[int], output=list[int])

    @flow.map(**options)
    def square(number: int = each(flow.input)) -> int:
        if number > 1:
            hang_until_mended()
        return number * number

    @flow.result()
    def squares(numbers: list[int] = needs(square)) -> list[int]:
        return numbers

    return flow


wide, narrow = declare_map("wide"), declare_map("narrow", concurrency=1)


def declare_pipeline(name, queue="default", *, directly=False):
    """A map of writes below a map with a compensator. It can open only once `queue` is served."""
    flow = app.flow(name, input=list[int], output=list[int])

    @flow.map(retry=PATIENT)
    def read(number: int = each(flow.input)) -> int:
        if number == 2 and not (folder() / "readable").exists():
            raise TransientError("not yet")
        if number == 3:
            raise FinalError("cut off", partial=0)
        return number

    @read.compensate(queue="later")
    def mend(number: int = each(flow.input)) -> int:
        return number

    @flow.map()
    def checked(number: int = each(read)) -> int:
        return number

    @flow.step(queue=queue)
    def factor() -> int:
        return 10

    @flow.map(effect=True)
    def store(number: int = each(read if directly else checked), by: int = needs(factor)) -> int:
        record(number=number)
        return number * by

    @flow.result()
    def stored(numbers: list[int] = needs(store)) -> list[int]:
        return numbers

    return flow


repairing = declare_pipeline("repairing", directly=True)
streaming, unopened = declare_pipeline("streaming"), declare_pipeline("unopened", "later")


@app.job()
def search(task: Assignment) -> str:
    record()
    while not (folder() / "found").exists():
        time.sleep(0.005)
    return task.goal


study = app.flow("study", input=str, output=list[str])


@supervisor(study, roles=[Role(search, cost=1)], budget=10, max_rounds=5)
def lead(state: State, topic: str = study.input) -> Decision:
    if len(state.results) == 2:
        return Decision(stop=True, reason="Enough")
    goal = f"{topic} {len(state.results)}"
    return Decision(dispatches=[Dispatch(role="search", goal=goal, inputs=[], expects="str", reason="More", budget=2)])


@study.result()
def summary(done: Supervision = needs(lead)) -> list[str]:
    return done.values(search)
