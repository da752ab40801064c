"""Finding the app that the user named."""

import functools
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import onward
from onward.cli.exits import Exit, Stop, note
from onward.client.app import App
from onward.flows.errors import OnwardError
from onward.flows.secrets import scrub
from onward.ledger.settings import read_settings

_FORM = "as in -A shop:app for the `app` in shop.py"


@dataclass(frozen=True)
class Target:
    """The app as the user named it: by its code, by its name, or in the environment by both."""

    path: str | None
    name: str | None

    @classmethod
    def given(cls) -> "Target":
        """From the options before the command, else from the environment and `.env`."""
        options = click.get_current_context().find_root().params
        if options["path"] or options["name"]:
            return cls(options["path"], options["name"])
        settings = read_settings()
        return cls(settings.app, settings.name)

    def code(self) -> App:
        """The app with its flows imported and checked."""
        if not self.path:
            lack = "this command needs the app's code" if self.name else "no app is named"
            raise Stop(Exit.SETUP, f"{lack}: give -A MODULE:APP or set ONWARD_APP, {_FORM}")
        app = _import_app(self.path)
        with _importing(app.host.catalog.include, f"the app {app.name!r} includes"):
            app.load()
        if self.name not in (None, app.name):
            raise Stop(Exit.SETUP, f"{self.path} is the app {app.name!r}, not {self.name!r}; give only -A or --name")
        return app

    def app(self) -> App:
        """The app with its code if that is named, else one that knows only what workers have registered."""
        if self.path:
            return self.code()
        if self.name:
            return App(self.name)
        raise Stop(Exit.SETUP, f"no app is named: give -A MODULE:APP (ONWARD_APP), {_FORM}, or --name (ONWARD_NAME)")

    def known_app(self) -> App:
        """The same, but a mistyped name is an error, not an app with nothing in it."""
        app = self.app()
        if not self.path and not app.plans():
            where = app.host.ledger.address.label
            raise Stop(Exit.NOT_FOUND, f"Redis at {where} holds no app {app.name!r}; check the name and the URL")
        return app


def pass_app(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the app as its first argument."""

    @functools.wraps(command)
    def with_app(**options: Any) -> None:
        command(Target.given().known_app(), **options)

    return with_app


def _import_app(path: str) -> App:
    module_name, _, attribute = path.partition(":")
    if module_name.endswith(".py") or not all(part.isidentifier() for part in module_name.replace("-", "_").split(".")):
        raise Stop(Exit.SETUP, f"-A takes a module's name, not {module_name!r}, {_FORM}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    with _importing([module_name], "-A or ONWARD_APP names"):
        module = importlib.import_module(module_name)
    # `isinstance` would wake lazy proxies, such as Django's settings.
    apps: dict[str, App] = {name: value for name, value in vars(module).items() if issubclass(type(value), App)}
    if not attribute and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    if (app := apps.get(attribute or "app")) is None:
        hint = f"; it has {', '.join(f'{module_name}:{name}' for name in apps)}" if apps else ""
        raise Stop(Exit.SETUP, f"the module {module_name} has no onward.App called {attribute or 'app'!r}{hint}")
    return app


@contextmanager
def _importing(modules: Sequence[str], named_by: str) -> Iterator[None]:
    """What Onward refuses takes one line. A fault in the user's own code keeps its traceback."""
    try:
        yield
    except OnwardError as error:
        frames = _users_frames(error)
        where = f" ({os.path.relpath(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
        raise Stop(Exit.SETUP, f"{error}{where}") from None
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and not _users_frames(error):
            missing = next((name for name in modules if f"{name}.".startswith(f"{error.name}.")), error.name)
            raise Stop(
                Exit.SETUP, f"{named_by} the module {missing!r}, which is neither in this folder nor installed"
            ) from None
        shown = traceback.TracebackException.from_exception(error)
        shown.stack = traceback.StackSummary.from_list(_users_frames(error))
        note(*scrub("".join(shown.format())).splitlines())
        raise Stop(Exit.SETUP, "the app's code raised the exception above while it was imported") from None


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    machinery = ("<frozen ", *(f"{Path(str(package.__file__)).parent}{os.sep}" for package in (onward, importlib)))
    frames = traceback.extract_tb(error.__traceback__)[1:]
    return [frame for frame in frames if not frame.filename.startswith(machinery)]
