"""Replays and discards of many letters, which go on after the request that began them."""

import logging
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from onward.client.bulk import OnProgress, Progress
from onward.errors import NotFoundError, OnwardError

logger = logging.getLogger("onward")

KEPT = 20


class _Stopped(Exception):
    pass


@dataclass
class Batch:
    """`state` is "running", "finished", "stopped" or "failed"."""

    action: str
    progress: Progress
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    state: str = "running"
    error: str = ""
    stopping: bool = False

    def snapshot(self) -> Progress:
        """The progress, safe to read while the work goes on."""
        return replace(self.progress, refused=self.progress.refused.copy())

    def work(self, task: Callable[[OnProgress], object]) -> None:
        """Do the work, on the calling thread."""

        def note(progress: Progress) -> None:
            self.progress = progress
            if self.stopping:
                raise _Stopped

        try:
            task(note)
            self.state = "finished"
        except _Stopped:
            self.state = "stopped"
        except OnwardError as error:
            self.state, self.error = "failed", str(error)
        except Exception:
            logger.exception("a batch of dead letters failed")
            self.state, self.error = "failed", "see Flower's log"


class Batches:
    """This Flower's batches. It forgets them when it stops, and the letters that were not reached stay."""

    def __init__(self) -> None:
        self._known: dict[str, Batch] = {}

    def start(self, action: str, total: int, task: Callable[[OnProgress], object]) -> Batch:
        """Begin a batch on a thread of its own."""
        for ended in [batch for batch in self._known.values() if batch.state != "running"][:-KEPT]:
            del self._known[ended.id]
        batch = Batch(action, Progress(total))
        self._known[batch.id] = batch
        threading.Thread(target=batch.work, args=(task,), name="onward-batch", daemon=True).start()
        return batch

    def get(self, batch_id: str) -> Batch:
        """One batch."""
        if batch_id not in self._known:
            raise NotFoundError("this Flower has no such batch; any letters that it did not reach are still listed")
        return self._known[batch_id]

    def running(self) -> list[Batch]:
        """Those under way."""
        return [batch for batch in self._known.values() if batch.state == "running"]

    def stop_all(self) -> None:
        """Let each end after the letter that it is on."""
        for batch in self.running():
            batch.stopping = True
