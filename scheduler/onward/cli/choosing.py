"""Choosing runs and dead letters: by their ids, by filters, or all. A slip must not read as "there are none"."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

from onward.app import App
from onward.cli.times import since_option, until_option
from onward.client.dead_letters import LetterFilter
from onward.client.report import snapshot_of
from onward.errors import NotFoundError
from onward.flows.names import nearest
from onward.statuses import RunStatus

flow_option = click.option("--flow", help="Only this flow or job.")
_RUN_FILTERS = (
    flow_option,
    click.option(
        "--status",
        type=click.Choice([status.lower() for status in RunStatus], case_sensitive=False),
        multiple=True,
        metavar="STATUS",
        help="Only this status, as in failed. May be repeated.",
    ),
    click.option("--key", help="Only the run with this submit key."),
    since_option,
    until_option,
)
_FILTERS = (
    flow_option,
    click.option("--step", metavar="[FLOW.]STEP", help="Only this step."),
    click.option("--error", metavar="TYPE", help="Only this type of exception, or this kind of failure."),
    click.option("--group", metavar="ID", help="Only this group of `dlq list --groups`."),
    since_option,
    until_option,
)
ids_argument = click.argument("ids", nargs=-1, metavar="[ID]...")
all_option = click.option("--all", "everything", is_flag=True, help="Every dead letter.")


def run_filters(command: Callable[..., None]) -> Callable[..., None]:
    """The options that choose runs."""
    return functools.reduce(lambda decorated, option: option(decorated), reversed(_RUN_FILTERS), command)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets those that are given as `wanted`."""

    @functools.wraps(command)
    def with_filter(**options: Any) -> None:
        given = {name: options.pop(name) for name in LetterFilter.__annotations__}
        if "." in (given["step"] or ""):
            flow, _, given["step"] = given["step"].partition(".")
            if given["flow"] not in (None, flow):
                raise click.UsageError(f"--step names the flow {flow!r}, and --flow names {given['flow']!r}")
            given["flow"] = flow
        command(wanted={name: value for name, value in given.items() if value is not None}, **options)

    return functools.reduce(lambda decorated, option: option(decorated), reversed(_FILTERS), with_filter)


def chosen_letters(app: App, ids: Sequence[str], wanted: LetterFilter, everything: bool) -> list[str]:
    """The ids to work on: as given, or else oldest first."""
    if bool(ids) + bool(wanted) + everything != 1:
        raise click.UsageError("choose the letters in one way: by their ids, by filters such as --flow, or with --all")
    if not ids:
        check_filter(app, wanted)
        return app.dead_letters.ids(**wanted)[::-1]
    for letter_id in ids:
        check_id(app, letter_id)
    return list(dict.fromkeys(ids))


def check_id(app: App, letter_id: str) -> None:
    """A letter that was dealt with passes, but any other id is an error, which says what to give instead."""
    run_id, dash, _ = letter_id.rpartition("-")
    missing = f"there is no dead letter {letter_id!r}"
    try:
        head = snapshot_of(app.run(run_id if dash else letter_id).report()).head
    except NotFoundError:
        if app.dead_letters.groups(group=letter_id):
            raise NotFoundError(f"{missing}; that is a group: use list, replay or discard with --group") from None
        raise NotFoundError(f"{missing}; see `onward dlq list`") from None
    if letter_id not in head.letters.values() and not any(letter_id in one.letters for one in head.notes):
        raise NotFoundError(f"{missing}; its run has {', '.join(head.letters.values()) or 'none'}")


def check_filter(app: App, wanted: LetterFilter) -> None:
    """Refuse a flow or a step that neither the code nor any letter has, and an error's message in place of its type."""
    flow, step, error = wanted.get("flow"), wanted.get("step"), wanted.get("error")
    if flow is not None and flow not in app.runs.flows():
        app.plan(flow)
    if step is not None:
        known = {group.newest.step for group in app.dead_letters.groups(flow=flow)}
        known |= {one.name for name, plan in app.plans().items() if flow in (None, name) for one in plan.steps}
        if step not in known:
            raise NotFoundError(f"{flow or app.name} has no step {step!r}{nearest(step, known)}")
    if error is not None and not error.isidentifier() and not app.dead_letters.groups(error=error):
        raise click.UsageError(f"--error takes a type such as KeyError or a kind such as timeout, not {error!r}")
