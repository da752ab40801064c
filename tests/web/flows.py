"""The app whose runs the pages show. Flower itself is started without it."""

import functools

from pydantic import BaseModel, SecretStr

from onward import (
    App,
    Breaker,
    FinalError,
    Limit,
    Outcome,
    Retry,
    TransientError,
    context,
    each,
    gathered,
    maybe,
    needs,
)
from onward.agents import Assignment, Evidence, Merged, Role, State, Supervision, merge, supervisor
from tests.support.journal import folder, is_on, record, wait_at

app = App("pages")
BRIEFLY = Retry(2, backoff=0.01)


def is_fixed(topic):
    return (folder() / f"fixed-{topic}").exists()


def fix(topic):
    (folder() / f"fixed-{topic}").touch()


@app.job()
def add(a: int, b: int = 1) -> int:
    return a + b


@app.job()
def fragile(topic: str) -> str:
    record()
    if not is_fixed(topic):
        raise ValueError(f"{topic} is broken")
    return topic


@app.job()
def held() -> None:
    record()
    wait_at("go")


@app.job(queue="remote", limit=Limit(name="partner", concurrency=3), breaker=Breaker(failures=4, reset_after=9))
def remote(number: int) -> int:
    return number


app.schedule("nightly", run=add, input={"a": 1}, cron="0 3 1 1 *")


class Login(BaseModel):
    user: str
    password: SecretStr


sign_in = app.flow("sign_in", input=list[Login], output=int)


@sign_in.map()
def session(login: Login = each(sign_in.input)) -> Login:
    record(password=login.password.get_secret_value())
    if login.user == "mallory":
        raise ValueError(f"{login.password.get_secret_value()} is wrong")
    return login


@sign_in.step()
def first(logins: list[Login] = sign_in.input) -> Login:
    return logins[0]


@sign_in.result()
def count(sessions: list[Login] = needs(session), _first: Login = needs(first)) -> int:
    return len(sessions)


@app.job()
def shout(text: str, fail: bool = False) -> str:
    if fail:
        raise ValueError(text)
    return text


order = app.flow("order", input=str, output=str)


@order.step(effect=True)
def reserve(topic: str = order.input) -> str:
    record()
    return f"reserved {topic}"


@reserve.undo()
def release(reservation: str) -> None:
    record("release")


@order.step(retry=BRIEFLY)
def stock(topic: str = order.input) -> int:
    record()
    raise TransientError("the warehouse does not answer")


@stock.fallback()
def cached_stock(topic: str = order.input) -> int:
    return 7


@order.step()
def news() -> str:
    raise FinalError("the feed is gone")


@order.result()
def confirm(
    topic: str = order.input,
    reservation: str = needs(reserve),
    left: int = needs(stock),
    latest: Outcome[str] = maybe(news),
) -> str:
    if not is_fixed(topic):
        raise KeyError(f"no template for {topic}")
    return f"{reservation}, {left} left"


errand = app.flow("errand", input=str, output=str)


@errand.child(fragile)
def delegate(topic: str = errand.input) -> str:
    return topic


@errand.result()
def delegated(done: str = needs(delegate)) -> str:
    return done


pay = app.flow("pay", input=int, output=str)


@pay.step(effect=True)
def charge(cents: int = pay.input) -> str:
    if record() == 1:
        raise TimeoutError("the bank went silent")
    return "second try"


@pay.result()
def receipt(charged: str = needs(charge)) -> str:
    return charged


class Verdict(BaseModel):
    approved: bool


review = app.flow("review", input=int, output=bool)
verdict = review.signal("verdict", Verdict)


@review.step()
def draft() -> None:
    wait_at("drafted")


@review.result()
def publish(_draft: None = needs(draft), given: Verdict = needs(verdict)) -> bool:
    return given.approved


survey = app.flow("survey", input=int, output=int)


@survey.step()
def numbers(size: int = survey.input) -> list[int]:
    return list(range(size))


@survey.map(key=lambda number: f"n{number}")
def square(number: int = each(numbers)) -> int:
    if number % 100 == 77 and not is_on("fixed"):
        raise ValueError(f"{number} is unlucky")
    return number * number


@survey.map()
def halve(number: int = each(square)) -> float:
    return number / 2


@survey.result()
def answered(halves: list[Outcome[float]] = gathered(halve)) -> int:
    return sum(half.ok for half in halves)


LONG = "reconcile_the_quarterly_ledger_with_every_subsidiary_and_then_tell_the_auditors_about_it"
wide = app.flow(f"wide_{LONG}", input=int, output=int)


def branch(index, *sources):
    def one(_source: int = needs(sources[0]) if sources else wide.input) -> int:
        if index == 5:
            raise FinalError("x" * 400)
        return context().attempt

    return wide.step(name=f"{LONG}_{index}" if index % 4 == 1 else f"branch_{index}", default=0)(one)


start = branch(0)
branches = [branch(index, start) for index in range(1, 25)]


@wide.result()
def join(
    first: int = needs(start),
    a: int = needs(branches[0]),
    b: Outcome[int] = maybe(branches[4]),
    c: int = needs(branches[23]),
) -> int:
    return first + a + c


pricing = app.flow("pricing", input=list[Evidence], output=dict[str, int])


@pricing.step()
def weigh(found: list[Evidence] = pricing.input) -> Merged:
    return merge(found)


@pricing.result()
def facts(merged: Merged = needs(weigh)) -> dict[str, int]:
    return {claim: fact.value for claim, fact in merged.facts.items()}


@app.job()
def scout(task: Assignment) -> str:
    return f"saw {task.goal}"


inquiry = app.flow("inquiry", input=str, output=Supervision)


@supervisor(inquiry, roles=[Role(scout, cost=1)], budget=5)
def lead(state: State, goal: str = inquiry.input) -> object:
    wishes = [
        {"role": role, "goal": goal, "expects": "str", "reason": "to know", "budget": 1} for role in ("scout", "spy")
    ]
    return {"dispatches": wishes} if state.round == 1 else {"stop": True}


@inquiry.result()
def summary(done: Supervision = needs(lead)) -> Supervision:
    return done


payroll = app.flow("payroll", input=list[int], output=list[str])


@payroll.map(effect=True)
def transfer(cents: int = each(payroll.input)) -> str:
    if record() == 1 and cents % 2:
        raise TimeoutError("the bank went silent")
    return f"sent {cents}"


@payroll.result()
def payslips(sent: list[str] = needs(transfer)) -> list[str]:
    return sent


chain = app.flow("étapes", input=int, output=int)


def link(index, *sources):
    def one(number: int = needs(sources[0]) if sources else chain.input) -> int:
        if index == number:
            raise FinalError("the weakest link")
        return number

    return (chain.result if index == 349 else chain.step)(name=f"步{index}")(one)


functools.reduce(lambda before, index: link(index, before), range(1, 350), link(0))
