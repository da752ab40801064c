"""`onward policy`, `pause` and `resume`."""

import tomllib
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

import click
from rich.console import RenderableType
from rich.text import Text

from onward.app import App
from onward.cli import output
from onward.cli.loading import pass_app
from onward.cli.output import json_option, limit_option
from onward.client.policy import Scope, Setting

_SCOPES = click.Choice(["queue", "flow", "step"])
_SOURCE_STYLES = {"code": "", "file": "cyan", "live": "yellow"}


@click.group()
def policy() -> None:
    """Show and change policy. Code gives the defaults, the policy file overrides them, and `set` overrides both.

    TARGET is FLOW, FLOW.STEP or a job's name. Every worker follows a change within a second.
    """


@policy.command()
@click.argument("target", required=False)
@click.option("--changed", is_flag=True, help="Only what the policy file or `set` overrides.")
@json_option
@pass_app
def show(app: App, target: str | None, changed: bool, as_json: bool) -> None:
    """Show each value in force, and where it comes from."""
    settings = [one for one in app.policy.show(target) if not changed or one.source != "code"]
    _print_settings(settings, as_json)


@policy.command("set")
@click.argument("target")
@click.argument("settings", nargs=-1, required=True, metavar="KEY=VALUE...")
@json_option
@pass_app
def set_(app: App, target: str, settings: tuple[str, ...], as_json: bool) -> None:
    """Override settings, as in: answer.stock max_retries=2 timeout=5."""
    changes = dict(map(_assignment, settings))
    if "by" in changes:
        raise click.UsageError("there is no setting 'by'")
    app.policy.set(target, **changes)
    _print_settings(_own(app, target, lambda setting: setting.key in changes), as_json)


@policy.command()
@click.argument("target")
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@json_option
@pass_app
def unset(app: App, target: str, keys: tuple[str, ...], as_json: bool) -> None:
    """Take back some of a target's live settings, or all."""
    live = {(one.target, one.key) for one in app.policy.show() if one.source == "live"}
    app.policy.unset(target, *keys)
    _print_settings(
        [one for one in app.policy.show() if one.source != "live" and (one.target, one.key) in live], as_json
    )


@policy.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
@pass_app
def apply(app: App, file: Path, as_json: bool) -> None:
    """Put a policy file in place of the last one."""
    app.policy.apply(file)
    _print_settings([one for one in app.policy.show() if one.source != "code"], as_json)


@policy.command()
@limit_option
@json_option
@pass_app
def history(app: App, limit: int, as_json: bool) -> None:
    """List the latest changes and pauses, newest first."""
    changes = app.policy.history(limit)
    rows = ((one.at, one.by, one.action, output.block(_described(one.settings))) for one in changes)
    header = ("When", "By", "Action", "What")
    output.listing(as_json, changes, lambda: output.table(header, rows, loose=header[1:]), "Nothing was ever changed.")


@click.command()
@click.argument("scope", type=_SCOPES, required=False)
@click.argument("name", required=False)
@json_option
@pass_app
def pause(app: App, scope: Scope | None, name: str | None, as_json: bool) -> None:
    """Start nothing more of a queue, a flow or a FLOW.STEP. What is running finishes.

    With no arguments, list what is paused.
    """
    if scope:
        app.policy.pause(scope, _required(name, scope))
    _print_paused(app, as_json)


@click.command()
@click.argument("scope", type=_SCOPES)
@click.argument("name")
@json_option
@pass_app
def resume(app: App, scope: Scope, name: str, as_json: bool) -> None:
    """Let a paused queue, flow or FLOW.STEP go on."""
    app.policy.resume(scope, name)
    _print_paused(app, as_json)


def _required(name: str | None, scope: str) -> str:
    if name is None:
        raise click.UsageError(f"name the {scope} to pause")
    return name


def _print_paused(app: App, as_json: bool) -> None:
    paused = [dict(zip(("scope", "name"), key.split(":", 1), strict=True)) for key in app.policy.paused()]
    names = ", ".join(f"{one['scope']} {one['name']}" for one in paused)
    output.answer(as_json, paused, f"Paused: {names}" if paused else "Nothing is paused.")


def _assignment(written: str) -> tuple[str, Any]:
    """A value is written as in the policy file, and text needs no quotes."""
    key, equals, value = written.partition("=")
    if not (key and equals):
        raise click.UsageError(f"{written!r} is not KEY=VALUE, as in max_retries=2")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def _own(app: App, target: str, wanted: Callable[[Setting], bool]) -> list[Setting]:
    """A flow's name also shows its steps, which have settings of the same names."""
    settings = app.policy.show(target)
    return [one for one in settings if one.target == settings[0].target and wanted(one)]


def _print_settings(settings: list[Setting], as_json: bool) -> None:
    def layout() -> RenderableType:
        rows = [
            (target if position == 0 else "", one.key, _value(one.value), Text(one.source, _SOURCE_STYLES[one.source]))
            for target, own in groupby(settings, lambda one: one.target)
            for position, one in enumerate(own)
        ]
        return output.table(("Target", "Setting", "Value", "From"), rows, loose=("Target",))

    output.listing(as_json, settings, layout, "There are no such settings.")


def _value(value: object) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _described(settings: dict[str, Any]) -> str:
    def words(part: Any) -> list[str]:
        if isinstance(part, dict):
            return [f"{key}={_value(value)}" for key, value in part.items()]
        return part if isinstance(part, list) else [part]

    return "\n".join(" ".join([target, *words(part)]) for target, part in settings.items())
