"""Drills on a schedule. Each tick is a job that starts the drill, and a worker's chore records its result."""

from collections.abc import Callable

from onward.drills.running import Drills
from onward.errors import TransientError
from onward.flows.timetable import Timetable
from onward.runtime.releases import DRILL_JOB


class ScheduledDrills:
    """The schedules of the kind "drill"."""

    def __init__(self, drills: Drills, declare_job: Callable[[str, Callable[[str], None]], object]) -> None:
        self._drills, self._declare_job = drills, declare_job
        self._declared: dict[str, Timetable] = {}

    def add(self, timetable: Timetable) -> None:
        """Take a declaration. The first one declares the job."""
        if not self._declared:
            self._declare_job(DRILL_JOB, self._start_drill)
        self._declared[timetable.name] = timetable

    def tick(self, timetable: Timetable) -> tuple[str, object]:
        """The job that a tick starts, and its input: only a name, so that the drill's input is shown nowhere."""
        self._drills.check(timetable.target, timetable.input, given=timetable.given)
        return DRILL_JOB, timetable.name

    def _start_drill(self, schedule: str) -> None:
        if (timetable := self._declared.get(schedule)) is None:
            raise TransientError(f"this worker does not declare the drill {schedule!r}")
        self._drills.start(timetable.target, timetable.input, given=timetable.given)
