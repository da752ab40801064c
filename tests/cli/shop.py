"""The app that the command's tests work on."""

import uuid
from decimal import Decimal

from pydantic import BaseModel, Field, SecretStr

from onward import App, Breaker, FinalError, Limit, Outcome, UncertainError, each, gathered, maybe, needs
from tests.support.journal import is_on, record, wait_at

TARGET = "tests.cli.shop:app"
HOSTILE = "\x1b]0;owned\x07\x1b[2J[red]x[/bold] :smile: \x9b1m\u202e"

app = App("shop")


class Order(BaseModel):
    id: int
    customer: str = "Zoë"
    total: Decimal = Decimal(0)
    card: SecretStr | None = None
    ship_to: str = Field(default="", alias="shipTo")


class Ticket(BaseModel):
    number: int
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@app.job()
def add(a: int, b: int = 10) -> int:
    return a + b


@app.job()
def echo(order: Order) -> Order:
    return order


@app.job(limit=Limit(name="pings", concurrency=2), breaker=Breaker())
def ping() -> str:
    return "pong"


@app.job(queue="idle")
def parked(ticket: Ticket) -> None:
    """No worker serves its queue."""


@app.job()
def gated() -> str:
    record()
    wait_at("go")
    return "through"


@app.job()
def halve(n: int) -> int:
    if n % 2:
        raise ValueError(f"{n} is odd")
    return n // 2


@app.job()
def shout(text: str) -> str:
    raise FinalError(text)


@app.job(effect=True)
def charge(amount: int) -> int:
    if record() == 1:
        raise UncertainError("the line went dead")
    return amount


quote = app.flow("quote", input=list[str], output=str)


@quote.step()
def stock(faults: list[str] = quote.input) -> int:
    record()
    if "stock" in faults and not is_on("fixed"):
        raise KeyError("no such shelf")
    return 3


@quote.step()
def delivery(faults: list[str] = quote.input) -> str:
    record()
    if "delivery" in faults:
        raise FinalError("the carrier is down")
    return "Monday"


@delivery.fallback()
def usual_delivery(faults: list[str] = quote.input) -> str:
    if "delivery" in faults:
        raise FinalError("the table is missing")
    return "in a week"


@quote.result()
def reply(count: int = needs(stock), day: Outcome[str] = maybe(delivery)) -> str:
    return f"{count} by {day.value if day.ok else 'some day'}"


halves = app.flow("halves", input=list[int], output=int)


@halves.map()
def half(n: int = each(halves.input)) -> int:
    return halve(n)


@halves.result()
def end(parts: list[Outcome[int]] = gathered(half)) -> int:
    return sum(part.value for part in parts)  # careless of gaps, which `check` must find


booking = app.flow("booking", input=int, output=int)


@booking.step()
def seat(number: int = booking.input) -> int:
    return number


@seat.undo()
def free_seat(number: int) -> None: ...


@booking.result()
def confirm(number: int = needs(seat)) -> int:
    return halve(number)


review = app.flow("review", input=str, output=bool)
approved = review.signal("approved", bool)


@review.result()
def verdict(answer: bool = needs(approved)) -> bool:
    return answer


app.schedule("nightly", run="ping", cron="0 3 1 1 *", zone="Europe/Berlin")
