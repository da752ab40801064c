"""A run for each line of JSON Lines: all checked first, then stored so that a second try adds no run twice."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from onward.cli import inputs
from onward.cli.exits import Exit, Stop
from onward.cli.output import count, progress
from onward.client.app import App
from onward.client.operating import as_input, encode_input
from onward.client.sending import RUNS_A_CALL
from onward.flows.errors import InputError, KeyConflictError, UnavailableError
from onward.flows.plan import Plan
from onward.flows.submitting import Options, checked_key
from onward.flows.values import canonical_digest
from onward.ledger import batches

_FAULTS_SHOWN = 10


def encoder(app: App, plan: Plan) -> Callable[[Any], bytes]:
    """Checks parsed JSON by the flow's own types where the code is at hand, which is faster and knows aliases."""
    if (graph := app.host.catalog.graphs.get(plan.name)) is None:
        return lambda value: encode_input(plan, value)
    normalise = graph.input_codec.normalise
    return lambda value: normalise(json.dumps(as_input(plan, value)))


def key_in(value: object, path: str) -> str:
    """The submit key that a field holds. `a.b` is a field of a field."""
    for name in [path] if isinstance(value, dict) and path in value else path.split("."):
        if not isinstance(value, dict) or name not in value:
            raise InputError(f"there is no field {path!r} to take the key from")
        value = value[name]
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"the field {path!r} is the key, so it must be text or a whole number")
    return checked_key(str(value))


@dataclass(slots=True)
class Line:
    """One checked input. `run_id` is set once its run is known to be stored."""

    number: int
    data: bytes
    key: str = ""
    run_id: str | None = None
    new: bool = False


class Batch:
    """The lines of one file. Making it checks them, and stores no run."""

    def __init__(self, app: App, plan: Plan, file: str, key_prefix: str | None, key_field: str | None) -> None:
        self._app, self._plan, self.label = app, plan, inputs.label_of(file)
        self._faults: list[str] = []
        self._open_digest: str | None = None
        numbered = list(inputs.numbered_lines(inputs.read_text(file)))
        if numbered and numbered[0][1].strip() in ("[", "{"):
            raise InputError(
                f"{self.label}, line {numbered[0][0]}: this begins one JSON document, and JSON Lines has a whole "
                "value on each line; `jq -c '.[]'` turns an array into lines"
            )
        self.lines = list(self._checked(numbered, key_field))
        self._refuse_faults()
        if key_field is None:
            prefix = key_prefix or self._open(numbered)
            for position, line in enumerate(self.lines, 1):
                line.key = checked_key(f"{prefix}:{position}")
        self._firsts = self._first_of_each_key()
        self._refuse_faults()
        self._find_stored()
        self._refuse_faults()
        self.unsure: list[Line] = []
        """The lines of a call that Redis has not answered."""

    def send(self, options: Options, stopped: Callable[[], bool]) -> None:
        """Store the runs that are missing, in the order of their lines, until done or stopped."""
        missing = [line for line in self._firsts.values() if line.run_id is None]
        try:
            with progress("Submitting", len(missing)) as advance:
                for first in range(0, len(missing), RUNS_A_CALL):
                    if stopped():
                        return
                    self.unsure = missing[first : first + RUNS_A_CALL]
                    runs = self._app.sender.send_many(self._plan, [(one.data, one.key) for one in self.unsure], options)
                    for line, run in zip(self.unsure, runs, strict=True):
                        line.run_id, line.new = run.id, True
                    self.unsure = []
                    advance(first + len(runs))
        finally:
            for line in self.lines:
                line.run_id = self._firsts[line.key].run_id

    def close(self) -> None:
        """Once the user knows that all is stored: the same lines without keys are then new work."""
        if self._open_digest:
            with contextlib.suppress(UnavailableError):  # left open, it errs towards adding no run
                batches.close_batch(self._app.host.ledger, self._open_digest)

    def _checked(self, numbered: list[tuple[int, str]], key_field: str | None) -> Iterator[Line]:
        encode = encoder(self._app, self._plan)
        with progress("Checking", len(numbered)) as advance:
            for position, (number, written) in enumerate(numbered):
                if position % 1000 == 0:
                    advance(position)
                try:
                    value = inputs.parse(written, self.label, number)
                except InputError as error:
                    self._faults.append(str(error))
                    continue
                try:
                    yield Line(number, encode(value), "" if key_field is None else key_in(value, key_field))
                except InputError as error:
                    self._fault(number, error)

    def _open(self, numbered: list[tuple[int, str]]) -> str:
        # Of the lines as written: a checked input may hold a default that is new each time, such as an id.
        content = "\n".join([self._plan.name, *(written.strip() for _, written in numbered)])
        self._open_digest = hashlib.blake2b(content.encode(), digest_size=12).hexdigest()
        return batches.open_batch(self._app.host.ledger, self._open_digest)

    def _first_of_each_key(self) -> dict[str, Line]:
        firsts: dict[str, Line] = {}
        for line in self.lines:
            first = firsts.setdefault(line.key, line)
            if first is not line and canonical_digest(first.data) != canonical_digest(line.data):
                self._fault(line.number, f"it has the key {line.key!r} of line {first.number}, and another input")
        return firsts

    def _find_stored(self) -> None:
        taken = batches.taken_keys(self._app.host.ledger, self._plan.name, list(self._firsts))
        for key, (run_id, digest) in taken.items():
            line = self._firsts[key]
            line.run_id = run_id
            if not self._open_digest and digest != canonical_digest(line.data):
                try:
                    # With its key taken this stores nothing, and accepts an input that differs only in spelling.
                    self._app.sender.send(self._plan, line.data, Options(key))
                except KeyConflictError as error:
                    self._fault(line.number, error)

    def _fault(self, number: int, reason: object) -> None:
        self._faults.append(f"{self.label}, line {number}: {reason}")

    def _refuse_faults(self) -> None:
        if faults := self._faults:
            more = [f"and {len(faults) - _FAULTS_SHOWN:,} more"] if len(faults) > _FAULTS_SHOWN else []
            heading = f"nothing was submitted, because of {count(len(faults), 'bad line')}"
            raise Stop(Exit.REFUSED, heading, *faults[:_FAULTS_SHOWN], *more)
