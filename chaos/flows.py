"""The flows of a chaos run. A run's number alone decides how its handlers fail, so its outcome is known."""

import asyncio
import os
import signal
import time

from chaos.records import Mark, mark, receipt_token, send, take_back
from onward import (
    NOTHING,
    App,
    FinalError,
    GapError,
    Limit,
    Nothing,
    Outcome,
    Retry,
    TransientError,
    UncertainError,
    context,
    each,
    gathered,
    maybe,
    needs,
)

app = App("chaos")
SOON = Retry(5, backoff=0.01)
DRAFT = "draft"
ITEMS = 6


@app.job()
def plain(n: int) -> Mark:
    return mark(n + 1)


@app.job()
async def waiting(n: int) -> Mark:
    await asyncio.sleep(0.02)
    return mark(n + 2)


@app.job(limit=Limit(concurrency=3))
async def limited(n: int) -> Mark:
    await asyncio.sleep(0.001)
    return mark(n + 3)


@app.job()
def poison(n: int) -> Mark:
    os.kill(os.getpid(), signal.SIGKILL)
    return mark(n)


@app.job(timeout=0.03, kill_after=5, retry=Retry(0))
def overdue(n: int) -> Mark:
    while True:
        time.sleep(0.005)


@overdue.fallback()
def on_time(n: int) -> Mark:
    return mark(n + 4)


chain = app.flow("chain", input=int, output=Mark)


@chain.step()
def first(n: int = chain.input) -> Mark:
    return mark(n)


@chain.step()
async def second(before: Mark = needs(first)) -> Mark:
    await asyncio.sleep(0.03 if before[0] % 4 == 0 else 0)
    return mark(before[0] + 1, before)


@chain.step(queue="side")
def third(before: Mark = needs(second)) -> Mark:
    time.sleep(0.03 if before[0] % 16 == 0 else 0)
    return mark(before[0] + 1, before)


@chain.step()
def fourth(before: Mark = needs(third)) -> Mark:
    return mark(before[0] + 1, before)


@chain.result()
def fifth(before: Mark = needs(fourth)) -> Mark:
    return mark(before[0] + 1, before)


diamond = app.flow("diamond", input=int, output=Mark)


@diamond.step()
def top(n: int = diamond.input) -> Mark:
    return mark(n)


@diamond.step(retry=SOON)
async def flaky(start: Mark = needs(top)) -> Mark:
    if start[0] % 3 == 0 and context().attempt == 1:
        raise TransientError("not yet")
    return mark(start[0], start)


@diamond.step()
def primary(start: Mark = needs(top)) -> Mark:
    if start[0] % 5 == 0:
        raise FinalError("down")
    time.sleep(0.002 if start[0] % 4 == 0 else 0)  # too slow to keep, so that some fan-outs are chords
    return mark(10, start)


@primary.fallback()
def spare(start: Mark = needs(top)) -> Mark:
    return mark(20, start)


@diamond.step()
def optional(start: Mark = needs(top)) -> Mark:
    if start[0] % 7 == 0:
        raise GapError("no answer")
    return mark(100, start)


@diamond.result()
def bottom(a: Mark = needs(flaky), b: Mark = needs(primary), c: Outcome[Mark] = maybe(optional)) -> Mark:
    read = [a, b, c.value] if c.ok else [a, b]
    return mark(sum(number for number, _ in read), *read)


spread = app.flow("spread", input=int, output=Mark)


@spread.step()
def numbers(n: int = spread.input) -> list[int]:
    return [n * ITEMS + index for index in range(ITEMS)]


@spread.map(concurrency=4)
async def fetched(n: int = each(numbers)) -> Mark:
    if n % (9 * ITEMS) == 0:
        raise FinalError("a bad item")
    await asyncio.sleep(0.001)
    return mark(n)


@spread.map()
def doubled(item: Mark = each(fetched)) -> Mark:
    return mark(item[0] * 2, item)


@spread.result()
def total(items: list[Outcome[Mark]] = gathered(doubled)) -> Mark:
    read = [item.value for item in items if item.ok]
    return mark(sum(number for number, _ in read), *read)


saga = app.flow("saga", input=int, output=Mark)


def _look_up(n: int) -> Mark | Nothing:
    token = receipt_token(context().idempotency_key)
    return (n, token) if token else NOTHING


@saga.step(retry=SOON)
async def reserve(n: int = saga.input) -> Mark:
    if n % 5 == 0 and context().attempt == 1:
        raise UncertainError("the request was lost")
    await asyncio.sleep(0.002)
    receipt = send(n)
    await asyncio.sleep(0.002)
    if n % 5 == 1:
        raise UncertainError("the answer was lost")
    return receipt


@reserve.reconcile()
def find_reservation(n: int = saga.input) -> Mark | Nothing:
    return _look_up(n)


@saga.step(idempotent=True)
def charge(held: Mark = needs(reserve)) -> Mark:
    return send(held[0] + 5, held)


@saga.result()
def ship(paid: Mark = needs(charge), n: int = saga.input) -> Mark:
    if n % 3 == 0:
        raise FinalError("out of stock")
    return mark(paid[0], paid)


@reserve.undo()
def release(receipt: Mark) -> None:
    take_back(receipt)


@charge.undo()
async def refund(receipt: Mark) -> None:
    take_back(receipt)


approval = app.flow("approval", input=int, output=Mark)
answer = approval.signal("answer", int)


@approval.step()
def book(n: int = approval.input) -> Mark:
    return send(n)


@book.reconcile()
def find_booking(n: int = approval.input) -> Mark | Nothing:
    return _look_up(n)


@book.undo()
def unbook(receipt: Mark) -> None:
    take_back(receipt)


@approval.result()
def confirm(booking: Mark = needs(book), extra: int = needs(answer)) -> Mark:
    return mark(booking[0] + extra, booking)


repair = app.flow("repair", input=int, output=Mark)


@repair.step()
def rough(n: int = repair.input) -> Mark:
    raise FinalError("half done", partial=(0, DRAFT))


@rough.compensate()
def mend(n: int = repair.input) -> Mark:
    return mark(n)


@repair.result()
def polish(piece: Mark = needs(rough)) -> Mark:
    return mark(piece[0] + 6, piece)


family = app.flow("family", input=int, output=Mark)


@family.child(chain)
def offspring(n: int = family.input) -> int:
    return n


@family.result()
def heir(child: Mark = needs(offspring)) -> Mark:
    return mark(child[0] + 7)
