"""The kit that a test holds."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from onward.admin.inner import runtime_of, set_waiting
from onward.app import App
from onward.client.report import moment
from onward.errors import (
    NOTHING,
    FinalError,
    GapError,
    InputError,
    ResourceError,
    StepError,
    TransientError,
    UncertainError,
)
from onward.flows.names import Duration, nearest, seconds, whole
from onward.statuses import Kind
from onward.testing.driver import Driver
from onward.testing.forcing import Call, Forced, Handlers, Script, find_handlers
from onward.testing.intercepting import Interceptor
from onward.testing.isolation import isolated

_ERRORS: dict[str, type[StepError]] = {
    error.kind: error for error in (TransientError, ResourceError, FinalError, GapError, UncertainError)
}


class Which(TypedDict, total=False):
    """Which attempts are forced, and how."""

    role: str
    """"fallback" (all of them), "fallback:0", "compensate", "reconcile" or "undo"; by default the primary."""
    item: str | int
    """One item of a map, by its key."""
    times: int
    """Only the first attempts, counted for each run and item."""
    after: Duration
    """How long the attempt takes, in virtual time."""
    applied: bool
    """The real handler is called first, like a write whose answer is lost."""


class Kit:
    """While it is entered, the app's runs go to a private Redis and are worked on in this process.

    Work is done while the test waits for a run or calls `advance`. Time stands still in between and while a
    handler runs, and jumps to whatever is due next. `policy` is a policy file to use instead of the app's own,
    and `hooks` says whether the worker's start and stop hooks are called.
    """

    def __init__(self, app: App, *, policy: str | PathLike[str] | None = None, hooks: bool = True) -> None:
        if not isinstance(app, App):
            raise InputError(f"a kit takes the App whose flows it runs, as in Kit(app); got {type(app).__name__}")
        self.app = app
        self._policy_file = None if policy is None else Path(policy)
        self._hooks = hooks
        self._script = Script()
        self._exits = ExitStack()
        self._entered: Driver | None = None

    def __enter__(self) -> Self:
        app, interceptor = self.app, Interceptor(self._script)
        app.load()
        with ExitStack() as exits:
            exits.enter_context(isolated(app, self._policy_file))
            driver = Driver(runtime_of(app), interceptor)
            set_waiting(app, driver)
            runtime_of(app).intercept = interceptor.intercept
            app.announce()
            with ExitStack() as failed_start:
                failed_start.callback(driver.stop, hooks=False)
                driver.start(hooks=self._hooks)
                failed_start.pop_all()
            exits.callback(driver.stop, hooks=self._hooks)
            self._exits, self._entered = exits.pop_all(), driver
        return self

    def __exit__(self, *_: object) -> None:
        self._entered = None
        self._exits.close()

    @property
    def _driver(self) -> Driver:
        if self._entered is None:
            raise InputError("this kit is not entered; write `with Kit(app) as kit:`, or use the onward_kit fixture")
        return self._entered

    @property
    def now(self) -> datetime:
        """The virtual time. It starts at the real one."""
        return moment(self._driver.now)

    def advance(self, duration: Duration = 0) -> None:
        """Do all the work that is ready, or becomes due within `duration`, and let that time pass."""
        self._driver.work(seconds(duration, "duration", zero=True), lambda: False)

    def fail(
        self,
        step: object,
        kind: Kind | str | BaseException = Kind.FINAL,
        *,
        partial: object = NOTHING,
        **which: Unpack[Which],
    ) -> None:
        """Make a step fail with a kind of failure, or raise an exception, which is then classified as usual.

        `step` is a step, a job, "flow.step", or a handler's function. `partial` is the draft that it leaves.
        """
        if isinstance(kind, BaseException):
            self._force(step, which, error=lambda: kind.with_traceback(None))
        elif kind == Kind.TIMEOUT:
            self.time_out(step, **which)
        elif kind == Kind.CRASH:
            self._force(step, which, crashes=True)
        elif kind in _ERRORS:
            self._force(step, which, error=_maker(_ERRORS[kind], partial))
        else:
            raise InputError(
                f"{kind!r} is no kind of failure and no exception object{nearest(str(kind), map(str, Kind))}"
            )

    def time_out(self, step: object, **which: Unpack[Which]) -> None:
        """Make a step hang until its timeout, in virtual time. Other steps and deadlines go on meanwhile."""
        self._force(step, which, hangs=True)

    def returns(self, step: object, value: object, **which: Unpack[Which]) -> None:
        """Make a step return a value, which is checked against its type like any other."""
        self._force(step, which, value=value)

    def restore(self, step: object = None) -> None:
        """Stop forcing one step's handlers, or any."""
        node = None if step is None else self._find(step).node
        self._script.forced[:] = [
            request for request in self._script.forced if node not in (None, request.handlers.node)
        ]

    def calls(self, step: object = None, *, role: str | None = None, item: str | int | None = None) -> list[Call]:
        """The attempts so far, in order, forced ones included: of one handler, or of all."""
        handlers = None if step is None else self._find(step, role, item)
        return [call for call in self._script.calls if handlers is None or handlers.include(call)]

    def _find(self, step: object, role: str | None = None, item: str | int | None = None) -> Handlers:
        self.app.load()
        return find_handlers(runtime_of(self.app).catalog, step, role, item)

    def _force(self, step: object, which: Which, **ending: Any) -> None:
        for option in which.keys() - Which.__annotations__.keys():
            raise InputError(f"there is no option {option!r}{nearest(option, Which.__annotations__)}")
        handlers = self._find(step, which.get("role"), which.get("item"))
        times = whole(which["times"], "times", least=1) if "times" in which else None
        after = seconds(which.get("after", 0), "after", zero=True)
        self._script.forced.append(Forced(handlers, times, after, which.get("applied", False), **ending))


def _maker(error: type[StepError], draft: object) -> Callable[[], StepError]:
    return partial(error, "forced by the test kit", partial=draft)
