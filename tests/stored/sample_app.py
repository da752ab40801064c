"""The code behind the stored samples. A release's samples must keep opening under it."""

from decimal import Decimal

from onward import App, FinalError, Limit, Retry, TransientError, each, needs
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
