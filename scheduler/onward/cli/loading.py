"""Finding the app that the user named."""

import functools
import importlib
import itertools
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import onward
from onward.admin.inner import runtime_of
from onward.app import App
from onward.cli.exits import Exit, Stop, note
from onward.errors import ConfigError, OnwardError
from onward.settings import read_settings
from onward.values.secrets import scrub

_FORM = "as in -A shop:app for the `app` in shop.py"
_NOT_AT_IMPORT = 'submit and wait only in a function, or under `if __name__ == "__main__":`'
_SLOW_IMPORT = 5.0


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

    def code(self, *, whole: bool = True) -> App:
        """The app with its flows imported. Unless the `whole` is checked, one that cannot load raises when used."""
        if not self.path:
            lack = "this command needs the app's code" if self.name else "no app is named"
            raise Stop(Exit.SETUP, f"{lack}: give -A MODULE:APP or set ONWARD_APP, {_FORM}")
        app = _import_app(self.path)
        with _importing(runtime_of(app).catalog.include, f"the app {app.name!r} includes"):
            if whole:
                app.load()
            else:
                runtime_of(app).catalog.sound_plans()
        if self.name not in (None, app.name):
            raise Stop(Exit.SETUP, f"{self.path} is the app {app.name!r}, not {self.name!r}; give only -A or --name")
        return app

    def app(self, *, whole: bool = False) -> App:
        """The app with its code if that is named, else one that knows only what workers have registered."""
        if self.path:
            return self.code(whole=whole)
        if self.name:
            return App(self.name)
        raise Stop(Exit.SETUP, f"no app is named: give -A MODULE:APP (ONWARD_APP), {_FORM}, or --name (ONWARD_NAME)")

    def known_app(self) -> App:
        """The same, but a mistyped name is an error, not an app with nothing in it."""
        app = self.app()
        if not self.path and not app.plans():
            where = runtime_of(app).ledger.address.label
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
        hint = hint or "; name the module that makes the App"
        raise Stop(Exit.SETUP, f"the module {module_name} has no onward.App called {attribute or 'app'!r}{hint}")
    return app


@contextmanager
def _importing(modules: Sequence[str], named_by: str) -> Iterator[None]:
    """What Onward refuses takes one line. A fault in the user's own code keeps its traceback."""
    try:
        with _naming_a_slow_line():
            yield
    except OnwardError as error:
        frames = traceback.extract_tb(error.__traceback__)
        submits = isinstance(error, ConfigError) and any("submit" in frame.name for frame in frames)
        cause = f"the code submits while it is imported; {_NOT_AT_IMPORT}" if submits else str(error)
        raise Stop(Exit.SETUP, f"{cause}{_users_line(frames)}") from None
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and not _users_frames(error):
            missing = next((name for name in modules if f"{name}.".startswith(f"{error.name}.")), error.name)
            parent, _, last = str(missing).rpartition(".")
            is_app = issubclass(type(getattr(sys.modules.get(parent), last, None)), App)
            hint = f"; write {parent}:{last}" if is_app else ", which is neither in this folder nor installed"
            raise Stop(Exit.SETUP, f"{named_by} the module {missing!r}{hint}") from None
        shown = traceback.TracebackException.from_exception(error)
        shown.stack = traceback.StackSummary.from_list(_users_frames(error))
        note(*scrub("".join(shown.format())).splitlines())
        raise Stop(Exit.SETUP, "the app's code raised the exception above while it was imported") from None


@contextmanager
def _naming_a_slow_line() -> Iterator[None]:
    """A module that waits for a run as it is imported would keep its own worker from starting, in silence."""
    importer = threading.get_ident()

    def tell() -> None:
        frames = traceback.extract_stack(sys._current_frames()[importer])
        note(f"Still importing the app{_users_line(frames)}. If that line waits for a run: {_NOT_AT_IMPORT}")

    timer = threading.Timer(_SLOW_IMPORT, tell)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _users_line(frames: Sequence[traceback.FrameSummary]) -> str:
    """Where the module that is being imported calls into Onward."""
    modules = [index for index, frame in enumerate(frames) if frame.name == "<module>"]
    own = list(itertools.takewhile(_is_users, frames[modules[-1] :])) if modules else []
    return f" ({os.path.relpath(own[-1].filename)}, line {own[-1].lineno})" if own else ""


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return list(filter(_is_users, traceback.extract_tb(error.__traceback__)[1:]))


def _is_users(frame: traceback.FrameSummary) -> bool:
    machinery = ("<frozen ", *(f"{Path(str(package.__file__)).parent}{os.sep}" for package in (onward, importlib)))
    return not frame.filename.startswith(machinery)
