"""One pool process as the main process sees it: whether it lives, and how to interrupt or kill it."""

import contextlib
import os
import signal
import time
from dataclasses import dataclass, field

from onward.flows.timing import KILL_GRACE
from onward.runtime import marks
from onward.runtime.recovery import Cause, Loss
from onward.runtime.slots import INTERRUPT, STOP_ALL, Slot

TICK = 0.008
STUCK_LOOP = 5.0
FROZEN = 5.0


@dataclass
class Child:
    """One pool process."""

    slot: Slot
    quarantine: bool = False  # it runs suspects of a crash, outside Celery's pool
    made_at: float = field(default_factory=time.monotonic)
    loss: Loss | None = None  # set when this worker kills it
    # Attempts are numbered anew in each session, so these begin with the session's number.
    stopped: dict[tuple[int, int], float] = field(default_factory=dict)  # when each attempt was told to stop
    taken_back: tuple[int, int] = (0, 0)
    interrupted_for: float = 0.0
    frozen_ticks: int = 0  # not a time, since this process may have been frozen with it
    is_gone: bool = False
    noticed_gone: bool = False
    committed: tuple[int, ...] = ()  # the version of its results that the main process has committed

    def is_alive(self) -> bool:
        """Celery reaps its children, so this only peeks. Once it says no, what the attempts started is gone too."""
        if not self.slot.pid:
            return time.monotonic() - self.made_at < 600  # it is still starting
        if not self.is_gone:
            with contextlib.suppress(ChildProcessError):
                if os.waitid(os.P_PID, self.slot.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
                    return True
            marks.kill_family(self.slot.family, self.slot.pid)
            self.is_gone = True
        return False

    def is_frozen(self) -> bool:
        """Whether a signal such as SIGSTOP has stopped it."""
        with contextlib.suppress(ChildProcessError):
            return bool(self.slot.pid and os.waitid(os.P_PID, self.slot.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))
        return False

    def send(self, signum: int) -> None:
        """Signal the process, if it is still ours."""
        if self.slot.pid and self.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.slot.pid, signum)

    def kill(self, cause: Cause, overdue: int = 0) -> None:
        """End the process, and remember why for its attempts."""
        if self.loss is None:
            self.loss = Loss(cause, overdue=overdue, executing=self.slot.executing)
            self.send(signal.SIGKILL)
            marks.kill_family(self.slot.family, self.slot.pid)

    def stop_attempts(self, numbers: list[int]) -> None:
        """Tell the process that nobody awaits these attempts."""
        session_count = self.slot.session_count
        if new := [number for number in numbers if (session_count, number) not in self.stopped]:
            now = time.monotonic()
            recent = {
                attempt: at for attempt, at in self.stopped.items() if now - at < 2 * KILL_GRACE or attempt[1] < 0
            }
            self.stopped = recent | {(session_count, number): now for number in new}
            for number in new:
                self.slot.add_stop(number)
            self.send(INTERRUPT)

    def stop_all(self, session: str, worker: str) -> None:
        """The ledger has lost the session, so nothing that was claimed in it can be settled."""
        if self.slot.current_session(worker) == session:
            self.stop_attempts([STOP_ALL, self.slot.executing] if self.slot.executing else [STOP_ALL])

    def reap(self) -> None:
        """Celery reaps only the processes of its pool."""
        if self.quarantine and self.slot.pid:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.slot.pid, 0)

    def enforce_times(self, now: float) -> None:
        """Interrupt what is past its timeout, and kill what resists."""
        slot = self.slot
        number, timeout_at, kill_at, executing = slot.kill_number, slot.timeout_at, slot.kill_at, slot.executing
        self.frozen_ticks = self.frozen_ticks + 1 if self.is_frozen() else 0
        if self.frozen_ticks * TICK > FROZEN:
            self.kill(Cause.CRASH)
        elif 0 < timeout_at <= now and timeout_at != self.interrupted_for:
            self.interrupted_for = timeout_at
            self.send(INTERRUPT)
        elif 0 < kill_at <= now and now > self.interrupted_for + TICK:
            self.kill(Cause.KILLED, overdue=number)
        elif now - self.stopped.get((slot.session_count, executing), now) > KILL_GRACE or (
            executing and slot.side_by_side > 1 and now - slot.executing_since > STUCK_LOOP
        ):
            self.kill(Cause.KILLED)
