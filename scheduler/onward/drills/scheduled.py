"""Drills on a schedule. Each tick is a job that starts the drill, and a worker's chore records its result."""

from typing import TYPE_CHECKING

from onward.client.inner import host_of
from onward.flows.errors import TransientError
from onward.flows.timetable import Timetable
from onward.runtime.releases import DRILL_JOB

if TYPE_CHECKING:
    from onward.client.app import App


class ScheduledDrills:
    """The schedules of the kind "drill"."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._declared: dict[str, Timetable] = {}

    def add(self, timetable: Timetable) -> None:
        """Take a declaration. The first one declares the job."""
        self._declared[timetable.name] = timetable
        if DRILL_JOB not in host_of(self._app).catalog.graphs:
            self._app.job(name=DRILL_JOB)(self._start_drill)

    def tick(self, timetable: Timetable) -> tuple[str, object]:
        """The job that a tick starts, and its input: only a name, so that the drill's input is shown nowhere."""
        self._app.drills.check(timetable.target, timetable.input, given=timetable.given)
        return DRILL_JOB, timetable.name

    def _start_drill(self, schedule: str) -> None:
        if (timetable := self._declared.get(schedule)) is None:
            raise TransientError(f"this worker does not declare the drill {schedule!r}")
        self._app.drills.start(timetable.target, timetable.input, given=timetable.given)
