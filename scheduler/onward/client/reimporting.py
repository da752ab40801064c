"""Importing a worker's app again in a new process, and checking that the same app comes of it."""

import contextlib
import importlib
import json
import logging
import os
import pickle
import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from types import CodeType, ModuleType
from typing import Any, Protocol

from onward.celery_adapter import logs
from onward.celery_adapter.process import Handover
from onward.celery_adapter.reexec import Program
from onward.client.client import Client
from onward.client.schedules import Schedules
from onward.runtime import interpreter
from onward.values.secrets import scrub

RETRY_SECONDS = 1
_MAINS = ("__main__", "__mp_main__")  # the second is multiprocessing's name for a script that is imported again


class Servable(Protocol):
    """An `App`, as far as it is needed here."""

    _client: Client
    schedules: Schedules

    @property
    def celery(self) -> Any:
        """Its Celery app."""

    def load(self) -> None:
        """Check its flows."""


@dataclass(frozen=True)
class Origin:
    """Where an app came from, and what it must be like."""

    path: list[str]
    argv: list[str]
    script: str | None
    package: str | None
    holders: list[tuple[str, str]]  # each module that has the app, and under which name
    traits: dict[str, object]


_importing: tuple[int, Origin, Handover | None] | None = None  # with no handover, this is a trial


def program_for(app: Servable) -> Program:
    """What a new process runs to get this app. A script is run without its `if __name__ == "__main__":` part."""
    modules = {name: module for name, module in sys.modules.copy().items() if type(module) is ModuleType}
    holders = [(name, key) for name, module in modules.items() for key, value in vars(module).items() if value is app]
    named = os.environ.get("ONWARD_APP", "").partition(":")[0]
    holders.sort(key=lambda holder: holder[0] != named)
    main = sys.modules["__main__"]
    script = getattr(main, "__file__", None)
    # A package's __main__ is seldom guarded, so it is run again only if the app is in it.
    if (
        not script
        or not script.endswith(".py")
        or (Path(script).stem == "__main__" and "__main__" not in dict(holders))
    ):
        script = None
    origin = Origin(sys.path[:], sys.argv[:], script, main.__package__, holders, _traits(app, script))
    return Program(__name__, origin)


def main(file: int) -> None:
    """The new process."""
    global _importing
    with open(file, "rb", closefd=False) as message:
        origin, handover, kept = pickle.load(message)
    for descriptor in (*kept, file):
        os.set_inheritable(descriptor, False)
    _importing = file, origin, handover
    sys.path[:], sys.argv[:] = origin.path, origin.argv
    interpreter.write_lines_at_once()
    with _reporting(file, handover):
        if origin.script:
            _run_script(origin.script, origin.package)
        apps = [vars(importlib.import_module(module)).get(name) for module, name in origin.holders]
        if not any(apps):
            raise LookupError("the app is not made at the top level of a module")
    take_over(next(filter(None, apps)))


def take_over(app: Servable) -> None:
    """In the new process, serve the app and never return. A script with no guard gets here by `app.serve()`."""
    if _importing is None:
        return
    file, origin, handover = _importing
    with _reporting(file, handover):
        app._client.runtime.catalog.import_modules()
        app.schedules.read_file()
        app.load()
        if handover is None:
            traits = _traits(app, origin.script)
            changed = (
                f"{name} would not be the same" for name in origin.traits if traits.get(name) != origin.traits[name]
            )
            os.pwrite(file, pickle.dumps(next(changed, None)), 0)
            interpreter.exit_in_order()
    logs.install(app.celery)
    app._client.waiting.steps_may_wait = handover.assignment.identity.threads
    handover.resume(app._client.runtime, app.celery)


@contextlib.contextmanager
def _reporting(file: int, handover: Handover | None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if handover is None:
            os.pwrite(file, pickle.dumps(scrub(f"{type(error).__name__}: {error}")), 0)
        else:
            report = scrub(traceback.format_exc())
            print(f"A new process could not import the app, and is replaced:\n{report}", file=sys.stderr, flush=True)
            time.sleep(RETRY_SECONDS)
        os._exit(1)  # its atexit handlers might remove what it failed on, such as the main process's lock file


def _compiled(script: str) -> CodeType:
    return compile(Path(script).read_bytes(), script, "exec", dont_inherit=True)


def _run_script(script: str, package: str | None) -> None:
    module = ModuleType(_MAINS[1])
    module.__file__, module.__package__ = script, package
    sys.modules.update(dict.fromkeys(_MAINS, module))
    exec(_compiled(script), vars(module))


def _traits(app: Servable, script: str | None) -> dict[str, object]:
    """What a program may have changed between its imports and `app.serve()`."""
    catalog, root = app._client.runtime.catalog, logging.getLogger()
    traits: dict[str, object] = {
        "the app's name or URL": (app._client.name, app._client.runtime.url),
        "the flows": {name: graph.plan.digest for name, graph in catalog.graphs.items()},
        "the hooks": [len(hooks) for hooks in (catalog.on_start, catalog.on_stop, catalog.around, catalog.rules)],
        "logging": (root.level, len(root.handlers)),
    }
    if script:
        variables = vars(sys.modules["__main__"])
        for name in sorted(_names_in_functions(_compiled(script)) & variables.keys() - {"__name__"}):
            traits[f"the script's variable {name!r}"] = _outline(variables[name])
    return traits


def _names_in_functions(code: CodeType) -> set[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return {name for function in inner for name in (*function.co_names, *_names_in_functions(function))}


def _outline(value: object) -> str:
    """Plain data and the script's own objects by their content, and anything else by its type."""

    def plain(one: Any) -> object:
        kind = type(one)
        if kind.__module__ in (*_MAINS, "argparse", "types") and hasattr(one, "__dict__"):
            return vars(one)
        return str(one) if issubclass(kind, PurePath) else kind.__qualname__

    try:
        return json.dumps(value, default=plain, skipkeys=True)
    except (ValueError, RecursionError):
        return type(value).__qualname__
