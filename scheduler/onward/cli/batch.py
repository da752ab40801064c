"""A run for each line of JSON Lines: all checked first, then stored so that a second try adds no run twice."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onward.admin.inner import runtime_of, sender_of
from onward.app import App
from onward.cli import inputs
from onward.cli.exits import Exit, Stop
from onward.cli.line_store import Line, LineStore
from onward.cli.output import count, progress
from onward.client.operating import as_input, encode_input
from onward.errors import InputError, KeyConflictError, UnavailableError
from onward.flows.plan import Plan
from onward.flows.submit_options import Options, checked_key
from onward.ledger import batches
from onward.values.codec import canonical_digest

_FAULTS_SHOWN = 10


def encoder(app: App, plan: Plan) -> Callable[[Any], bytes]:
    """Checks parsed JSON by the flow's own types where the code is at hand, which is faster and knows aliases."""
    if (graph := runtime_of(app).catalog.graphs.get(plan.name)) is None:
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


class Batch:
    """The lines of one file. Making it checks them, and stores no run. Its memory does not grow with the file."""

    def __init__(
        self, app: App, plan: Plan, file: str, lines: LineStore, key_prefix: str | None, key_field: str | None
    ) -> None:
        self._app, self._plan, self.lines, self.label = app, plan, lines, inputs.label_of(file)
        self._faults: list[str] = []
        self._fault_count = 0
        self._open_digest: str | None = None
        self.unconfirmed: list[Line] = []
        """The lines of a call that Redis has not answered."""
        digest = self._check(file, key_field)
        self._refuse_faults()
        if key_field is None:
            if key_prefix is None:
                self._open_digest = digest
            lines.key_prefix = key_prefix or batches.open_batch(runtime_of(app).ledger, digest)
            checked_key(f"{lines.key_prefix}:{lines.total}")
        self._find_stored()
        self._refuse_faults()

    def send(self, options: Options, stopped: Callable[[], bool]) -> None:
        """Store the runs that are missing, in the order of their lines, until done or stopped."""
        with progress("Submitting", self.lines.total) as advance:
            for page in self.lines.unsent():
                if stopped():
                    return
                self.unconfirmed = page
                runs = sender_of(self._app).send_many(self._plan, [(line.data, line.key) for line in page], options)
                self.lines.note_runs(((line, run.id) for line, run in zip(page, runs, strict=True)), new=True)
                self.unconfirmed = []
                advance(page[-1].position)

    def close(self) -> None:
        """Once the user knows that all is stored: the same lines without keys are then new work."""
        if self._open_digest:
            with contextlib.suppress(UnavailableError):  # left open, it errs towards adding no run
                batches.close_batch(runtime_of(self._app).ledger, self._open_digest)

    def _check(self, file: str, key_field: str | None) -> str:
        """Check and keep each line, and give the digest of them all."""
        encode = encoder(self._app, self._plan)
        # Of the lines as written: a checked input may hold a default that is new each time, such as an id.
        digest = hashlib.blake2b(self._plan.name.encode(), digest_size=12)
        size, done = Path(file).stat().st_size if os.path.isfile(file) else 0, 0
        with progress("Checking, in MB", size // 10**6) as advance:
            for number, written in inputs.numbered_lines(file):
                if not done and written.strip() in ("[", "{"):
                    raise InputError(
                        f"{self.label}, line {number}: this begins one JSON document, and JSON Lines has a whole "
                        "value on each line; `jq -c '.[]'` turns an array into lines"
                    )
                digest.update(f"\n{written.strip()}".encode())
                self._check_line(number, written, encode, key_field)
                before, done = done, done + len(written) + 1
                if done // 10**6 > before // 10**6:
                    advance(done // 10**6)
        return digest.hexdigest()

    def _check_line(self, number: int, written: str, encode: Callable[[Any], bytes], key_field: str | None) -> None:
        try:
            value = inputs.parse(written, self.label, number)
        except InputError as error:
            return self._note_fault(str(error))
        try:
            data, key = encode(value), None if key_field is None else key_in(value, key_field)
        except InputError as error:
            return self._fault(number, error)
        first = self.lines.add(number, data, key)
        if first and canonical_digest(first.data) != canonical_digest(data):
            self._fault(number, f"it has the key {key!r} of line {first.number}, and another input")

    def _find_stored(self) -> None:
        for page in self.lines.unsent():
            taken = batches.taken_keys(runtime_of(self._app).ledger, self._plan.name, [line.key for line in page])
            known = [line for line in page if line.key in taken]
            self.lines.note_runs(((line, taken[line.key][0]) for line in known), new=False)
            for line in known:
                if not self._open_digest and taken[line.key][1] != canonical_digest(line.data):
                    try:
                        # With its key taken this stores nothing, and accepts an input that differs only in spelling.
                        sender_of(self._app).send(self._plan, line.data, Options(line.key))
                    except KeyConflictError as error:
                        self._fault(line.number, error)

    def _fault(self, number: int, reason: object) -> None:
        self._note_fault(f"{self.label}, line {number}: {reason}")

    def _note_fault(self, message: str) -> None:
        self._fault_count += 1
        if self._fault_count <= _FAULTS_SHOWN:
            self._faults.append(message)

    def _refuse_faults(self) -> None:
        if total := self._fault_count:
            more = [f"and {total - _FAULTS_SHOWN:,} more"] if total > _FAULTS_SHOWN else []
            heading = f"nothing was submitted, because of {count(total, 'bad line')}"
            raise Stop(Exit.REFUSED, heading, *self._faults, *more)
