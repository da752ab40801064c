"""Storing new runs."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from onward.errors import KeyConflictError
from onward.flows.plan import Plan
from onward.flows.submit_options import NO_OPTIONS, Options
from onward.ledger.constants import Reply
from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger
from onward.ledger.link import Command
from onward.ledger.records import pack_set
from onward.values.codec import canonical_digest

RUN_ID_PATTERN = "[0-9a-f]{24}"


def new_run_id() -> str:
    """24 hex digits that sort by time."""
    return f"{time.time_ns() >> 20:011x}{os.urandom(7).hex()[1:]}"


def store_without_options(ledger: Ledger, plan: Plan, data: bytes) -> str:
    """Store one run that has no options, and give its id. This is a faster `Submission`, for no replicas."""
    run_id = new_run_id()
    command = (*ledger.submit_prefix, plan.digest, b"", run_id, b"", b"", data)
    while ledger.link.call(command):  # without a key, the reply is empty or NO_PLAN
        ledger.register(plan)
    return run_id


class Submission:
    """Runs of one flow that are stored together. Their ids are chosen here, so sending it twice is safe."""

    __slots__ = ("commands", "ids", "inputs", "ledger", "plan")

    def __init__(
        self,
        ledger: Ledger,
        plan: Plan,
        inputs: Sequence[tuple[bytes, str | None]],
        options: Options,
        trace: Mapping[str, str] | None = None,
    ) -> None:
        self.ledger, self.plan, self.inputs = ledger, plan, inputs
        self.ids = [new_run_id() for _ in inputs]
        args: list[Any] = []
        for run_id, (data, key) in zip(self.ids, inputs, strict=True):
            args += (run_id, key, canonical_digest(data), data) if key else (run_id, b"", b"", data)
        packed = b"" if options is NO_OPTIONS and not trace else _pack_options(options, trace)
        self.commands: list[Command] = [ledger.command("submit", plan.digest, packed, *args)]

    def send(self) -> list[str]:
        """Store the runs, and give their ids."""
        while (replies := self.ledger.replicas.confirm(self.commands))[0] == Reply.NO_PLAN.encode():
            self.ledger.register(self.plan)
        return self.accept(replies)

    def accept(self, replies: Sequence[Any]) -> list[str]:
        """The runs' ids, from the replies to `commands`. A key that was used before gives its first run."""
        for position, run_id, same in replies[0]:
            if not same:
                raise KeyConflictError(
                    f"the key {self.inputs[position][1]!r} of {self.plan.name} belongs to run {run_id.decode()}, "
                    f"which had another input; use a new key"
                )
            self.ids[position] = run_id.decode()
        return self.ids


def _pack_options(options: Options, trace: Mapping[str, str] | None) -> bytes:
    return pack_set(
        {
            "delay": math.ceil(options.delay * 1000),
            "at": options.at and math.ceil(options.at.timestamp() * 1000),
            "priority": options.priority != "normal" and options.priority,
            "trace": trace,
        }
    )


def run_for_key(ledger: Ledger, flow: str, key: str) -> str | None:
    """The id of the run that a submit key names."""
    stored = ledger.ask("GET", f"{Key.SUBMIT_KEY}{flow}:{key}")
    return stored and stored.decode().partition(" ")[0]  # type: ignore[no-any-return]
