"""`mypy --strict` accepts the README's example and the whole public API, and rejects the usual mistakes."""

import re
import subprocess
import sys

from tests.support.cluster import ROOT

# A line that ends in a comment must get that error, and no other line may get any.
SAMPLE = """
from decimal import Decimal
from typing import assert_type

from onward import NOTHING, App, Nothing, Outcome, Report, Run, RunStatus, context
from onward import each, gathered, maybe, needs, one_of

app = App("typed")
flow = app.flow("flow", input=list[int], output=str)

@app.job()
async def job(to: str, total: Decimal) -> int: return 1
@flow.step()
def count(given: list[int] = flow.input) -> int: return 1
@flow.step()
async def names() -> list[str]: return []
@flow.step()
def perhaps() -> int | None: return None
@flow.map(min_ok=0.5)
async def size(name: str = each(names)) -> float: return 1.0
@flow.map()
def half(n: float = each(size)) -> bytes: return b""
@flow.map()
def text(n: int = each(flow.input)) -> str: return ""
approved = flow.signal("approved", bool)

@count.fallback()
async def cached() -> int: return 1
@perhaps.fallback()
def narrower() -> int: return 1
@count.compensate()
def repair() -> int: return 1
@names.compensate()
async def clean_up() -> None: ...
@count.reconcile()
def look_up() -> int | Nothing: return NOTHING
@count.undo()
async def undo(value: int, given: list[int] = flow.input) -> None: ...

@flow.result()
def end(
    a: int = needs(count, trusted=True),
    b: Outcome[list[str]] = maybe(names),
    c: list[Outcome[float]] = gathered(size),
    d: list[bytes] = needs(half),
    e: int | list[str] = one_of(count, names),
    f: bool = needs(approved),
) -> str:
    return b.value[0] if b.ok else context().idempotency_key

async def uses() -> None:
    assert_type(count([1]), int)
    assert_type(await names(), list[str])
    assert_type(job.options(key="k").submit("ann", total=Decimal(1)), Run[int])
    assert_type(await (await flow.asubmit([1])), Report[str])
    assert_type(flow.submit_many([[1]])[0].replay().wait().value, str)
    assert_type(app.run("id").report().status, RunStatus)

@flow.step()
def wrong_edge(n: str = needs(count)) -> None: ...  # assignment
@flow.map()
def wrong_item(n: int = each(names)) -> None: ...  # assignment
@flow.step()
def wrong_reading(n: str = flow.input) -> None: ...  # assignment
@flow.step()
def unhandled(n: int = maybe(count)) -> None: ...  # assignment
@flow.step()
def unhandled_items(n: list[float] = gathered(size)) -> None: ...  # assignment
@flow.step()
def unwrapped(n: Outcome[int] = maybe(count)) -> int: return n + 1  # operator
@count.fallback()  # arg-type
def wrong_fallback() -> str: return ""
@count.fallback()  # arg-type
async def wrong_async_fallback() -> str: return ""
@count.undo()  # arg-type
def wrong_undo(value: str) -> None: ...
@flow.result()  # arg-type
def wrong_result() -> int: return 1

flow.submit("text")  # arg-type
flow.options(key="k").submit("text")  # arg-type
job.submit("ann", 1.5)  # arg-type
flow.step(timeuot=1)  # call-arg
from onward import neds  # attr-defined
"""


def test_mypy_accepts_what_is_right_and_rejects_each_mistake(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "readme.py").write_text(example[1])
    (tmp_path / "sample.py").write_text(SAMPLE)
    options = ["--strict", "--config-file=", "--cache-dir", ROOT / ".mypy_cache" / "as-a-user"]
    command = [sys.executable, "-m", "mypy", *options, "readme.py", "sample.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    found = set(re.findall(r"^(\S+):(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE))
    lines = enumerate(SAMPLE.split("\n"), 1)
    expected = {("sample.py", str(number), line.rpartition("# ")[2]) for number, line in lines if "  # " in line}
    assert found == expected, done.stdout + done.stderr
