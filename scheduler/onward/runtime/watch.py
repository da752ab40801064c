"""The main process's watch over its children. It reads slots and sends signals, and never waits for Redis."""

import contextlib
import os
import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from onward.flows.timing import KILL_GRACE
from onward.runtime import marks
from onward.runtime.recovery import Cause, Loss
from onward.runtime.slots import INTERRUPT, Slot

TICK = 0.02
STUCK_LOOP = 5.0
FROZEN = 5.0
HELD_SECONDS = 0.12  # with two beats and a script, within the promised 250 ms


@dataclass
class Child:
    """One pool process."""

    slot: Slot
    made_at: float = field(default_factory=time.monotonic)
    loss: Loss | None = None  # set when this worker kills it
    # Serials and exchanges are numbered anew in each hold, so these begin with the hold's number.
    stopped: dict[tuple[int, int], float] = field(default_factory=dict)  # when each attempt was told to stop
    released_at: tuple[int, int] = (0, 0)  # the exchange after which its held work was last put back
    taken_back: tuple[int, int] = (0, 0)
    interrupted_for: float = 0.0
    frozen_ticks: int = 0  # not a time, since this process may have been frozen with it
    is_gone: bool = False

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

    def stop_attempts(self, serials: list[int]) -> None:
        """Tell the process that nobody awaits these attempts."""
        hold = self.slot.hold
        if new := [serial for serial in serials if (hold, serial) not in self.stopped]:
            now = time.monotonic()
            recent = {attempt: at for attempt, at in self.stopped.items() if now - at < 2 * KILL_GRACE}
            self.stopped = recent | {(hold, serial): now for serial in new}
            for serial in new:
                self.slot.add_stop(serial)
            self.send(INTERRUPT)

    def enforce_times(self, now: float) -> None:
        """Interrupt what is past its timeout, and kill what resists."""
        slot = self.slot
        serial, timeout_at, kill_at, executing = slot.kill_serial, slot.timeout_at, slot.kill_at, slot.executing
        self.frozen_ticks = self.frozen_ticks + 1 if self.is_frozen() else 0
        if self.frozen_ticks * TICK > FROZEN:
            self.kill(Cause.CRASH)
        elif 0 < timeout_at <= now and timeout_at != self.interrupted_for:
            self.interrupted_for = timeout_at
            self.send(INTERRUPT)
        elif 0 < kill_at <= now and now > self.interrupted_for + TICK:
            self.kill(Cause.KILLED, overdue=serial)
        elif now - self.stopped.get((slot.hold, executing), now) > KILL_GRACE or (
            executing and slot.in_flight > 1 and now - slot.executing_since > STUCK_LOOP
        ):
            self.kill(Cause.KILLED)


class Deliveries:
    """The messages that this worker has taken from their queues and not finished with.

    One may be unclaimed behind a blocked loop, a held GIL or a dead child. Sending a claimed one again does nothing.
    """

    def __init__(self) -> None:
        self._first_seen: dict[str, float] = {}

    def slow(self, unfinished: Iterable[str], now: float) -> list[str]:
        """Those that have been here too long, each only once."""
        self._first_seen = seen = {message: self._first_seen.get(message, now) for message in unfinished}
        slow = [message for message, since in seen.items() if now - since > HELD_SECONDS]
        seen.update(dict.fromkeys(slow, float("inf")))
        return slow
