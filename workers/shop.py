"""A shop's answer from three sources that are asked at once. It says what it does not know.

onward -A workers.app:app submit answer '{"product": "kettle", "trouble": {"down": ["delivery"]}}'
"""

from pydantic import BaseModel

from onward import Outcome, Retry, maybe
from workers.app import app
from workers.sources import Trouble, look_up

IN_STOCK = {"kettle": 12, "toaster": 0, "earrings": 3}
DELIVERY_DAYS = {"kettle": 2, "toaster": 9, "earrings": 1}
RETURN_DAYS: dict[str, int | None] = {"kettle": 30, "toaster": 30, "earrings": None}
BRIEFLY = Retry(1, backoff=0.1)


class Question(BaseModel):
    """What a customer asks about."""

    product: str
    trouble: Trouble = Trouble()


class Answer(BaseModel):
    """One sentence for each source. Checkout needs both stock and a date."""

    stock: str
    delivery: str
    returns: str
    can_check_out: bool


answer = app.flow("answer", input=Question, output=Answer, timeout=30)


@answer.step(retry=BRIEFLY)
async def stock(question: Question = answer.input) -> int:
    """How many there are."""
    return await look_up(IN_STOCK, question.product, question.trouble)


@answer.step(retry=BRIEFLY)
async def delivery(question: Question = answer.input) -> int:
    """Days until it arrives."""
    return await look_up(DELIVERY_DAYS, question.product, question.trouble)


@answer.step(retry=BRIEFLY)
async def returns(question: Question = answer.input) -> int | None:
    """Days in which it can be sent back. `None` is a true answer: it cannot."""
    return await look_up(RETURN_DAYS, question.product, question.trouble)


@answer.result(deadline=3)
def reply(
    count: Outcome[int] = maybe(stock),
    days: Outcome[int] = maybe(delivery),
    window: Outcome[int | None] = maybe(returns),
) -> Answer:
    """Answer with what has come in by the deadline."""
    if not window.ok:
        terms = "The terms for returns are unknown."
    else:
        terms = "It cannot be returned." if window.value is None else f"It can be returned for {window.value} days."
    return Answer(
        stock=f"{count.value} in stock." if count.ok else "The stock is unknown.",
        delivery=f"It arrives in {days.value} days." if days.ok else "The delivery date is unknown.",
        returns=terms,
        can_check_out=count.ok and count.value > 0 and days.ok,
    )
