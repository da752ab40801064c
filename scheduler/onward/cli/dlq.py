"""`onward dlq`."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import cast

import click
from rich.console import RenderableType

from onward.app import App
from onward.cli import output, run_view
from onward.cli.choosing import all_option, check_filter, check_id, chosen_letters, filter_options, ids_argument
from onward.cli.exits import Exit, Stop, code_of_error, note
from onward.cli.loading import pass_app
from onward.cli.output import count, json_option, limit_option
from onward.cli.replaying import replay_options
from onward.cli.signals import noting_stops
from onward.cli.waiting import Waiter, timeout_option, wait_option
from onward.client import bulk
from onward.client.dead_letters import DeadLetter, LetterFilter, LetterGroup
from onward.client.operating import ReplayRequest
from onward.errors import NOTHING, NotFoundError, OnwardError

_ERROR_WIDTH = 120
_REFUSALS_SHOWN = 10
_rate_option = click.option("--rate", type=float, metavar="N", help="At most N letters a second.")


@click.group()
def dlq() -> None:
    """Dead letters: what failed for good, kept until somebody replays or discards it."""


@dlq.command("list")
@click.option("--groups", is_flag=True, help="One line for each flow, step and error, with a count.")
@filter_options
@limit_option
@json_option
@pass_app
def list_(app: App, groups: bool, wanted: LetterFilter, limit: int, as_json: bool) -> None:
    """List dead letters, newest first."""
    if_none = "No dead letter matches." if wanted else "There are no dead letters."
    check_filter(app, wanted)
    if groups:
        found = app.dead_letters.groups(**wanted)
        output.listing(as_json, found[:limit], lambda: _groups_table(found[:limit]), if_none)
        more = len(found) > limit
    else:
        letters = app.dead_letters.list(limit=limit + 1, **wanted)
        output.listing(as_json, letters[:limit], lambda: _letters_table(app, letters[:limit]), if_none)
        more = len(letters) > limit
    if more and not as_json:
        note(f"These are the newest {limit:,}. Raise --limit for more{'' if groups else ', or see --groups'}.")


@dlq.command()
@click.argument("id")
@json_option
@pass_app
def show(app: App, id: str, as_json: bool) -> None:
    """Show a dead letter: its error, its run, and what a replay would run again."""
    check_id(app, id)
    letter = app.dead_letters.get(id)
    run, preview = app.runs.detail(letter.run_id), bulk.preview_replay(app, [id])
    again, refusal = [step.partition(".")[2] for step in preview.steps], preview.refused.get(id)
    if as_json:
        more = {"made_good": app.runs.made_good(run.id), "would_replay": again, "refusal": refusal, "run": run}
        output.print_json({**vars(letter), **more})
        return
    logged = (step.stuck or step.error for step in run.steps if step.name == letter.step)
    trace = letter.error.traceback or next((error.traceback for error in logged if error), "")
    list_items = f"onward runs items {run.id} {letter.step} --failed"
    heading = output.facts(
        ("Dead letter", letter.id),
        ("Step", _where(letter)),
        ("Error", output.block(f"{letter.error} ({letter.error.kind})", "red")),
        ("Items", f"{letter.items:,}; see `{list_items}`" if letter.items else None),
        ("Made good", _made_good(app, letter)),
        ("When", letter.created),
        ("Group", letter.group),
        ("Replay", f"is refused: {refusal}" if refusal else f"runs {', '.join(again)} again" if again else None),
    )
    output.show(heading, *([output.traceback(trace)] if trace else []), *run_view.run_parts(run))


@dlq.command()
@ids_argument
@filter_options
@all_option
@replay_options
@_rate_option
@wait_option
@timeout_option
@json_option
@pass_app
def replay(
    app: App,
    ids: tuple[str, ...],
    wanted: LetterFilter,
    everything: bool,
    request: ReplayRequest,
    rate: float | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Replay dead letters, oldest first: by id, by filter, or all. It can be interrupted and given again."""
    Waiter.check(wait, timeout)
    chosen = chosen_letters(app, ids, wanted, everything)
    if len(chosen) > 1 and (
        request.input is not NOTHING or any(one is not NOTHING for one in request.resolve.values())
    ):
        raise click.UsageError(f"--input and --happened are about one run, and {len(chosen):,} letters are chosen")
    work = _Work("replay", chosen, request.dry_run, as_json)
    work.do(functools.partial(bulk.replay_letters, app, chosen, request, rate=rate))
    if not wait:
        sys.exit(work.report())
    run_ids = dict.fromkeys(one.rpartition("-")[0] for one in chosen if one not in work.progress.refused)
    waiter = Waiter(app, timeout)
    if as_json:
        code = work.report(runs=waiter.outcomes(list(run_ids), in_full=True))
    else:
        code = work.report()
        waiter.outcomes(list(run_ids), in_full=False)
    sys.exit(code or waiter.exit_code)


@dlq.command()
@ids_argument
@filter_options
@all_option
@click.option("--dry-run", is_flag=True, help="Count them, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before discarding by filter or --all.")
@_rate_option
@json_option
@pass_app
def discard(
    app: App,
    ids: tuple[str, ...],
    wanted: LetterFilter,
    everything: bool,
    dry_run: bool,
    yes: bool,
    rate: float | None,
    as_json: bool,
) -> None:
    """Give dead letters up: by id, by filter, or all. Their runs stay as they are, until they expire."""
    chosen = chosen_letters(app, ids, wanted, everything)
    if chosen and not (ids or dry_run or yes):
        if not sys.stdin.isatty():
            raise Stop(Exit.REFUSED, f"this would discard {count(len(chosen), 'dead letter')}; add --yes to do it")
        click.confirm(f"Discard {count(len(chosen), 'dead letter')}?", abort=True, err=True)
    work = _Work("discard", chosen, dry_run, as_json)
    work.do(functools.partial(bulk.discard_letters, app, chosen, dry_run=dry_run, rate=rate))
    sys.exit(work.report())


class _Work:
    """Bulk work on letters, with its progress. However it ends, the user hears how far it got."""

    def __init__(self, verb: str, ids: Sequence[str], dry_run: bool, as_json: bool) -> None:
        self._verb, self._dry_run, self._as_json = verb, dry_run, as_json
        self.progress = bulk.Progress(len(ids))

    def do(self, work: Callable[..., bulk.Progress]) -> None:
        doing = "Looking" if self._dry_run else f"{self._verb.title()}ing"
        try:
            with noting_stops() as stops, output.progress(doing, self.progress.total) as advance:

                def on_progress(progress: bulk.Progress) -> None:
                    self.progress = progress
                    advance(progress.seen)
                    if stops and progress.seen < progress.total:
                        raise Stop(Exit.INTERRUPTED, "interrupted")

                work(on_progress=on_progress)
        except (Stop, OnwardError) as error:
            if not self.progress.seen:
                raise
            self.report()
            code = cast(Exit, error.exit_code) if isinstance(error, Stop) else code_of_error(error)
            left = count(self.progress.total - self.progress.seen, "letter")
            raise Stop(code, f"{error}; {left} to go, so run the same command again") from None

    def report(self, **more: object) -> Exit:
        progress = self.progress
        if progress.total == 1 and progress.refused and not self._as_json:
            raise Stop(Exit.REFUSED, *progress.refused.values())
        if self._as_json:
            output.print_json({**vars(progress), "steps": dict(progress.steps), "dry_run": self._dry_run, **more})
        else:
            output.show(*self._parts())
        return Exit.OK if not progress.refused else Exit.REFUSED if progress.total == 1 else Exit.FAILED

    def _parts(self) -> list[RenderableType]:
        progress = self.progress
        did = f"Would {self._verb}" if self._dry_run else f"{self._verb.title()}ed"
        others = [(progress.passed, "needed nothing"), (len(progress.refused), "refused")]
        rest = "".join(f"; {number:,} {words}" for number, words in others if number)
        parts: list[RenderableType] = [output.text(f"{did} {count(progress.done, 'dead letter')}{rest}.")]
        if progress.passed:
            parts.append(output.text("A letter needs nothing once it has been dealt with, alone or with its run."))
        if progress.steps:
            parts.append(
                output.table(("Step to run again", "Runs"), progress.steps.items(), loose=("Step to run again",))
            )
        if progress.refused:
            refused = list(progress.refused.items())[:_REFUSALS_SHOWN]
            parts.append(output.table(("Refused", "Why"), refused, loose=("Why",)))
        return parts


def _where(letter: DeadLetter) -> str:
    path = letter.flow if letter.step in ("", letter.flow) else f"{letter.flow}.{letter.step}"
    return path if letter.reason == "failed" else f"{path} ({letter.reason})"


def _made_good(app: App, letter: DeadLetter) -> str:
    with contextlib.suppress(NotFoundError):  # discarded and expired since it was listed
        return ", ".join(f"{step} {words}" for step, words in app.runs.made_good(letter.run_id).items())
    return ""


def _letters_table(app: App, letters: Sequence[DeadLetter]) -> RenderableType:
    rows = (
        (
            one.id,
            _where(one),
            output.ago(one.created),
            output.clipped(str(one.error), _ERROR_WIDTH),
            output.clipped(_made_good(app, one), _ERROR_WIDTH),
        )
        for one in letters
    )
    header = ("Dead letter", "Step", "When", "Error", "Made good")
    return output.table(header, rows, loose=("Step", "Error", "Made good"), spare=("When",))


def _groups_table(groups: Sequence[LetterGroup]) -> RenderableType:
    rows = (
        (
            group.id,
            group.count,
            _where(group.newest),
            output.ago(group.first),
            output.ago(group.newest.created),
            output.clipped(str(group.newest.error), _ERROR_WIDTH),
        )
        for group in groups
    )
    header = ("Group", "Count", "Step", "First", "Last", "Error")
    return output.table(header, rows, loose=("Step", "Error"), spare=("First", "Last"))
