"""Two releases of one app. RELEASE=new selects the second."""

import os
from typing import Annotated

from pydantic import BaseModel, Field

from onward import App, needs
from tests.support.journal import record, wait_at

RELEASE = os.environ.get("RELEASE", "old")
NEW = RELEASE == "new"
app = App("shop")

grows = app.flow("grows", input=int, output=str)


@grows.step(queue="early")
def begin(n: int = grows.input) -> int:
    return n


@grows.result()
def end(n: int = needs(begin)) -> str:
    return f"{n} on {RELEASE}"


if NEW:

    @grows.step()
    def added(n: int = needs(begin)) -> None:
        record()


@app.job(name=f"only_{RELEASE}")
def only() -> str:
    return RELEASE


@app.job(queue="default" if NEW else "retired")
def moved() -> str:
    return RELEASE


retyped = app.flow("retyped", input=int, output=str)
Amount = str if NEW else int


@retyped.step(queue="early")
def amount(n: int = retyped.input) -> Amount:
    return Amount(n)


@retyped.result()
def label(value: Amount = needs(amount)) -> str:
    return repr(value)


class Parcel(BaseModel):
    weight: Annotated[int, Field(le=10 if NEW else 100)]


stricter = app.flow("stricter", input=int, output=int)


@stricter.step(queue="early")
def pack(n: int = stricter.input) -> Parcel:
    return Parcel(weight=n)


@stricter.result()
def weigh(parcel: Parcel = needs(pack)) -> int:
    return parcel.weight


@app.job()
def gated() -> None:
    record()
    wait_at("go")
