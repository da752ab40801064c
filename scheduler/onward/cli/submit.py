"""`onward submit`."""

import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NoReturn

import click
import msgspec

from onward.admin.inner import sender_of
from onward.app import App
from onward.cli import inputs, output, times
from onward.cli.batch import Batch, encoder, key_in
from onward.cli.exits import Exit, Stop, code_of_error, note
from onward.cli.line_store import line_store
from onward.cli.loading import pass_app
from onward.cli.output import count, json_option
from onward.cli.signals import noting_stops
from onward.cli.waiting import Waiter, timeout_option, wait_option
from onward.client.run import Run
from onward.errors import InputError, NotFoundError, OnwardError, RedisFullError, UnavailableError
from onward.flows.plan import Plan
from onward.flows.submit_options import Options, Priority


@click.command()
@click.argument("flow")
@click.argument("input", required=False)
@click.option("-f", "--file", type=click.Path(allow_dash=True), help="Read the input from a file, or - for stdin.")
@click.option("--lines", is_flag=True, help="The file is JSON Lines. Implied by .jsonl and .ndjson.")
@click.option("--key", help="The same key and input give the same run. Lines get KEY:1, KEY:2 and so on.")
@click.option("--key-field", metavar="FIELD", help="Take the key from this field of the input, as in order.id.")
@click.option("--delay", type=times.duration, metavar="DURATION", help="Start later, as in 90s, 15m or 2h.")
@click.option("--at", type=times.zoned_time, metavar="TIME", help="Start at a time, as in 2030-01-31T09:00Z.")
@click.option("--priority", type=click.Choice(["high", "normal", "low"]), default="normal", help="Default: normal.")
@wait_option
@timeout_option
@json_option
@pass_app
def submit(
    app: App,
    flow: str,
    input: str | None,
    file: str | None,
    lines: bool,
    key: str | None,
    key_field: str | None,
    delay: float | None,
    at: datetime | None,
    priority: Priority,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Submit a flow or a job, and print the run's id.

    INPUT is JSON, @FILE or - for stdin. A job takes an object of its arguments, or its only argument bare.

    With JSON Lines, every line is checked before any is submitted. If that is cut short, run the same command
    again: it submits only what is missing.
    """
    Waiter.check(wait, timeout)
    if input is not None and file is not None:
        raise click.UsageError("give INPUT or --file, not both")
    if key is not None and key_field is not None:
        raise click.UsageError("give --key or --key-field, not both")
    source = input if file is None else f"@{file}"
    file = None if source is None else inputs.file_of(source)
    if lines and file is None:
        raise click.UsageError("--lines needs --file FILE, or - for stdin")
    options, plan = Options.checked(key, delay, at, priority), app.plan(flow)

    if file is not None and (lines or file.lower().endswith(inputs.LINES_SUFFIXES)):
        with line_store() as store:
            batch = Batch(app, plan, file, store, key, key_field)
            _send_batch(batch, Options.checked(None, delay, at, priority), as_json)
            if wait:
                _BatchWaiter(app, timeout).finish(batch, as_json)
            _print_ids(batch, as_json)
            batch.close()
        return

    value, data = _checked_input(app, plan, source)
    if key_field is not None:
        options = Options.checked(key_in(value, key_field), delay, at, priority)
    with noting_stops():  # it takes a moment, and the id must be heard
        run = _send_one(app, plan, data, options)
        if wait:
            note(f"Submitted {run.id}")
        else:
            output.answer(as_json, {"id": run.id, "flow": plan.name, "key": options.key}, run.id)
    if wait:
        Waiter(app, timeout).finish_one(run.id, as_json)


def _checked_input(app: App, plan: Plan, source: str | None) -> tuple[Any, bytes]:
    if source is None:
        value = None if plan.parameters is None else dict[str, Any]()
    else:
        value = inputs.read_value(source, "the input")
    try:
        return value, encoder(app, plan)(value)
    except InputError as error:
        if source is None:
            raise InputError(
                f"{plan.name} needs an input, {plan.input_type}: give JSON, @FILE or - for stdin"
            ) from None
        if (file := inputs.file_of(source)) is not None:
            raise InputError(f"{inputs.label_of(file)}: {error}") from None
        raise


def _send_one(app: App, plan: Plan, data: bytes, options: Options) -> Run[Any]:
    try:
        return sender_of(app).send(plan, data, options)
    except RedisFullError:
        raise
    except UnavailableError as error:
        advice = "submitting again is safe" if options.key else "see `onward runs list`, and use --key to be sure"
        raise Stop(Exit.UNAVAILABLE, f"{error}; if it was reached, the run may be stored: {advice}") from None


def _send_batch(batch: Batch, options: Options, as_json: bool) -> None:
    """Returns only if every line has its run."""
    stop = Stop(Exit.INTERRUPTED, "interrupted")
    with noting_stops() as stops:
        try:
            batch.send(options, lambda: bool(stops))
        except OnwardError as error:
            # The sender adds a count of its own, which is of one call and not of the file.
            stop = Stop(code_of_error(error), str(error).partition(" (the first ")[0])
    new, stored = batch.lines.counts()
    if stored < batch.lines.total:
        note(*_where_it_stopped(batch, stored))  # before the ids, whose reader may have gone
        _print_ids(batch, as_json)
        raise stop
    known = stored - new
    note(f"Submitted {count(new, 'run')}" + (f"; {count(known, 'line')} had a run already." if known else "."))


def _where_it_stopped(batch: Batch, stored: int) -> Iterator[str]:
    so_far = f"Submitted {stored:,} of {count(batch.lines.total, 'line')} of {batch.label}"
    yield f"{so_far}: all before line {next(batch.lines.unsent())[0].number}." if stored else f"{so_far}."
    if batch.unconfirmed:
        yield f"Lines {batch.unconfirmed[0].number} to {batch.unconfirmed[-1].number} were sent, but not confirmed."
    yield "Run the same command again to submit the rest. No line gets two runs."


def _print_ids(batch: Batch, as_json: bool) -> None:
    entries = ({"line": one.number, "id": one.run_id, "key": one.key, "new": one.new} for one in batch.lines.stored())
    sys.stdout.writelines(_as_array(entries) if as_json else (f"{one['id']}\n" for one in entries))
    sys.stdout.flush()


def _as_array(entries: Iterable[object]) -> Iterator[str]:
    """What `print_json` prints of a list, an entry at a time."""
    before = "["
    for entry in entries:
        yield before + json.dumps([msgspec.to_builtins(entry)], indent=2)[1:-2]
        before = ","
    yield "[]\n" if before == "[" else "\n]\n"


class _BatchWaiter(Waiter):
    """Waits for the runs of a file, with one outcome in memory at a time."""

    def finish(self, batch: Batch, as_json: bool) -> NoReturn:
        """Show how each line's run ended, and exit by the worst."""
        counts: Counter[str] = Counter()
        # The outcomes are printed only once they are all known, so an interrupted wait leaves no half document.
        with tempfile.TemporaryFile("w+") as shown:
            ended = self._ended(batch, counts, in_full=as_json)
            shown.writelines(_as_array(ended) if as_json else (f"{one['id']} {one['status']}\n" for one in ended))
            note(", ".join(f"{total:,} {status}" for status, total in counts.most_common()) or "Nothing to wait for.")
            shown.seek(0)
            shutil.copyfileobj(shown, sys.stdout)
        sys.stdout.flush()
        if not self.timed_out:  # else the same command waits for the same runs
            batch.close()
        sys.exit(self.exit_code)

    def _ended(self, batch: Batch, counts: Counter[str], *, in_full: bool) -> Iterator[dict[str, Any]]:
        with output.progress("Waiting", batch.lines.total) as advance:
            for line in batch.lines.stored():
                try:
                    report = self._settled(self._app.run(line.run_id))
                    outcome = self._outcome(report) if in_full else {"id": line.run_id, "status": report.status}
                except NotFoundError:  # a key outlives its run
                    outcome = {"id": line.run_id, "status": "DELETED"}
                counts[outcome["status"]] += 1
                advance(counts.total())
                yield {"line": line.number, "key": line.key, "new": line.new, **outcome}
