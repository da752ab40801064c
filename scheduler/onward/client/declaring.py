"""Where a schedule is declared. Workers register only those that they come across as they start."""

import asyncio
import atexit
import contextlib
import inspect
import logging
import threading
import traceback

from onward.errors import DefinitionError, OnwardError
from onward.flows.timetable import Timetable
from onward.ledger import schedules
from onward.runtime.app_runtime import AppRuntime

logger = logging.getLogger("onward")

CHECK_AFTER = 5.0
_FIX = (
    "declare it at the top level of the app's module or of one in App(include=), and restart the workers; "
    "to start a run later from here, use options(delay=) or options(at=)"
)


class Declarations:
    """Refuses a schedule that no worker can see, and warns of one that no worker turns out to have."""

    def __init__(self, runtime: AppRuntime) -> None:
        self._runtime = runtime
        self._home = next(iter(_modules_being_imported()), None)
        self._thread = threading.current_thread()
        self._unconfirmed: list[str] = []
        self._timer: threading.Timer | None = None
        self._closed = False

    def admit(self, timetable: Timetable) -> None:
        """Judge a call of `app.schedule` by where it comes from."""
        catalog, importing = self._runtime.catalog, _modules_being_imported()
        if cause := self._why_unseen(importing):
            raise DefinitionError(f"schedule {timetable.name!r} would never fire, since {cause}; {_FIX}")
        with_the_app = self._home in importing and timetable.target.partition(".")[0] in catalog.graphs
        if with_the_app or any(module in catalog.include for module in importing):
            return
        # Workers may import this module too, or this process may be about to become one. Redis knows.
        self._unconfirmed.append(timetable.name)
        if len(self._unconfirmed) == 1:
            self._timer = threading.Timer(CHECK_AFTER, self._warn_of_unregistered)
            self._timer.daemon = True
            self._timer.start()
            atexit.register(self._warn_of_unregistered)

    def close(self) -> None:
        """This process is a worker, and registers what was declared so far."""
        self._closed, self._unconfirmed = True, []
        if self._timer:
            self._timer.cancel()
            self._timer.join()  # it is about to fork

    def _why_unseen(self, importing: list[str]) -> str | None:
        if self._closed:
            return "this worker has registered its schedules already"
        if importing:
            return None
        if any(graph.compiled for graph in self._runtime.catalog.graphs.values()):
            return "the app is in use already"
        if threading.current_thread() is not self._thread or _is_handling_a_request():
            return "it is declared while a request or a task is handled"
        return None

    def _warn_of_unregistered(self) -> None:
        names, self._unconfirmed = self._unconfirmed, []
        if not names:
            return
        # A connection of its own, since the test kit may be swapping the app's.
        runtime = AppRuntime(self._runtime.catalog, self._runtime.url)
        with contextlib.suppress(OnwardError), contextlib.closing(runtime.ledger.link):
            registered = {stored.spec.name for stored in schedules.read_all(runtime.ledger)}
            for name in names:
                if name not in registered:
                    logger.warning("the schedule %s does not fire, since no worker has registered it; %s", name, _FIX)


def _modules_being_imported() -> list[str]:
    """Innermost first. A script is not imported, and may do things that its workers do not."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    names = (frame.f_globals.get("__name__", "") for frame in frames if frame.f_code.co_name == "<module>")
    return [name for name in names if name != "__main__"]


def _is_handling_a_request() -> bool:
    """Whether this is on an event loop, as under ASGI, or inside a WSGI application."""
    with contextlib.suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return any("start_response" in frame.f_code.co_varnames for frame in frames)
