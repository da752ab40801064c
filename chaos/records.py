"""What the handlers did, in files that outlive any process and owe nothing to Redis."""

import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from onward import context
from tests.support.journal import folder

Mark: TypeAlias = tuple[int, str]
"""A step's value: a number that the audit can predict, and a token that only this one call made."""

_calls = itertools.count()


class Record(NamedTuple):
    """`event` is "made" (a value), "repeated" (a write that the receiver had already) or "undone"."""

    event: str
    run_id: str
    step: str
    worker: int  # the id of its main process
    token: str  # of the value; for a repeated write, its key
    read: list[str]


@cache
def _file(pid: int) -> tuple[int, str]:
    name = os.urandom(4).hex()
    return os.open(folder() / f"{pid}-{name}.records", os.O_WRONLY | os.O_CREAT | os.O_APPEND), name


def _write(event: str, token: str, read: Iterable[Mark] = ()) -> None:
    attempt = context()
    record = Record(event, attempt.run_id, attempt.step, os.getppid(), token, [token for _, token in read])
    os.write(_file(os.getpid())[0], f"{json.dumps(record)}\n".encode())


def mark(number: int, *read: Mark) -> Mark:
    """A new value, recorded with the values that it was made from."""
    token = f"{_file(os.getpid())[1]}.{next(_calls)}"
    _write("made", token, read)
    return number, token


def read_records() -> dict[str, list[Record]]:
    """Every record, by run."""
    by_run = defaultdict(list)
    for path in folder().glob("*.records"):
        for line in path.read_text().split("\n")[:-1]:
            record = Record(*json.loads(line))
            by_run[record.run_id].append(record)
    return by_run


def _receipt(key: str) -> Path:
    return folder() / f"{key}.receipt"


def send(number: int, *read: Mark) -> Mark:
    """The receiver of a write. It honours the idempotency key: a second call gets the first one's receipt."""
    key, (_, token) = context().idempotency_key, mark(number, *read)
    try:
        _receipt(key).symlink_to(f"{context().run_id} {context().step} {token}")  # atomic, content and all
    except FileExistsError:
        _write("repeated", key)
    return number, receipt_token(key) or ""


def receipt_token(key: str) -> str | None:
    """The receipt of the write under a key, if it has taken effect."""
    return os.readlink(_receipt(key)).split()[2] if _receipt(key).is_symlink() else None


def take_back(receipt: Mark) -> None:
    """Undo a write. The receiver still remembers its key."""
    _write("undone", receipt[1])


def read_effects() -> dict[str, list[tuple[str, str]]]:
    """The step and the receipt of each write that took effect, by run."""
    by_run = defaultdict(list)
    for path in folder().glob("*.receipt"):
        run_id, step, token = os.readlink(path).split()
        by_run[run_id].append((step, token))
    return by_run
