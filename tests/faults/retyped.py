"""Two releases of an app whose types change. `release(new)` gives either one, and RELEASE=new picks the second."""

import os
from types import SimpleNamespace

from pydantic import BaseModel, SecretStr

from onward import App, each, needs


class Approved(BaseModel):
    id: int


class Rejected(BaseModel):
    id: int


def release(new):
    app, name = App("retyped"), "new" if new else "old"

    class Order(BaseModel):
        item: str
        if new:
            gift: bool = False
        else:
            fax: str = ""

    if new:

        @app.job()
        def greet(who: str, loud: bool = False) -> str:
            return f"{who} {loud} {name}"
    else:

        @app.job()
        def greet(who: str) -> str:
            return f"{who} {name}"

    @app.job()
    def pack(order: Order) -> str:
        return f"{order.model_dump(exclude_unset=True)} {name}"

    @app.job()
    def find(code: (int | str) if new else int) -> str:
        return repr(code)

    @app.job(queue="late")
    def count() -> (int | None) if new else int:
        return None if new else 1

    @app.job(queue="late")
    def token() -> (int | SecretStr) if new else int:
        return SecretStr("hunter2") if new else 1

    packs = app.flow("packs", input=list[Order], output=list[str])

    @packs.map()
    def label(order: Order = each(packs.input)) -> str:
        return f"{order.model_dump(exclude_unset=True)} {name}"

    @packs.result()
    def labels(found: list[str] = needs(label)) -> list[str]:
        return found

    Verdict = (Rejected | Approved) if new else Approved

    @app.job(queue="late")
    def file(verdict: Verdict, urgent: bool = False) -> str:
        return repr(verdict)

    judged = app.flow("judged", input=None, output=str)

    @judged.step(queue="early")
    def judge() -> Verdict:
        return Rejected(id=1) if new else Approved(id=1)

    @judged.result(queue="late")
    def tell(verdict: Verdict = needs(judge)) -> str:
        return f"{verdict!r} {name}"

    made = app.flow("made", input=None, output=str)

    @made.step(queue="early")
    def make() -> Order:
        return Order(item="a", gift=True, fax="1")

    @made.result(queue="late")
    def ship(order: Order = needs(make)) -> str:
        return f"{order.model_dump(exclude_unset=True)} {name}"

    parent = app.flow("parent", input=None, output=str)

    @parent.child(count, queue="parents")
    def below() -> None: ...

    @parent.result(queue="parents")
    def above(number: (int | None) if new else int = needs(below)) -> str:
        return f"{number} {name}"

    return SimpleNamespace(**locals())


app = release(os.environ.get("RELEASE") == "new").app
