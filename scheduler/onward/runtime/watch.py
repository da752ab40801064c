"""The main process's watch over its children. It reads slots and sends signals, and never waits for Redis."""

import contextlib
import os
import signal
import time
from dataclasses import dataclass, field

from onward.flows.timing import KILL_GRACE
from onward.runtime.recovery import Cause, Loss
from onward.runtime.slots import INTERRUPT, Slot

TICK = 0.02
STUCK_LOOP = 5.0


@dataclass
class Child:
    """One pool process."""

    slot: Slot
    made_at: float = field(default_factory=time.monotonic)
    loss: Loss | None = None  # set when this worker kills it
    stopped: dict[int, float] = field(default_factory=dict)  # when each attempt was told to stop
    released_for: float = 0.0
    taken_back: int = 0
    interrupted_for: float = 0.0

    def is_alive(self) -> bool:
        """Celery reaps its children, so this only peeks."""
        if not self.slot.pid:
            return time.monotonic() - self.made_at < 600  # it is still starting
        try:
            return os.waitid(os.P_PID, self.slot.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
        except ChildProcessError:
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

    def stop_attempts(self, serials: list[int]) -> None:
        """Tell the process that nobody awaits these attempts."""
        if new := [serial for serial in serials if serial not in self.stopped]:
            now = time.monotonic()
            recent = {serial: at for serial, at in self.stopped.items() if now - at < 2 * KILL_GRACE}
            self.stopped = recent | dict.fromkeys(new, now)
            for serial in new:
                self.slot.add_stop(serial)
            self.send(INTERRUPT)

    def enforce_times(self, now: float) -> None:
        """Interrupt what is past its timeout, and kill what resists."""
        slot = self.slot
        serial, timeout_at, kill_at, executing = (
            slot.kill_serial,
            slot.timeout_at,
            slot.kill_at,
            slot.executing,
        )
        if 0 < timeout_at <= now and timeout_at != self.interrupted_for:
            self.interrupted_for = timeout_at
            self.send(INTERRUPT)
        elif 0 < kill_at <= now and now > self.interrupted_for + TICK:
            self.kill(Cause.KILLED, overdue=serial)
        elif now - self.stopped.get(executing, now) > KILL_GRACE or (
            executing and slot.in_flight > 1 and now - slot.executing_since > STUCK_LOOP
        ):
            self.kill(Cause.KILLED)
