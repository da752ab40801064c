"""Being told when runs end: one subscription a process, however many wait."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any

import redis

from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger

QUIET_SECONDS = 2.0


class Notices:
    """Calls back, on its own thread, when a run may have ended. A callback must be quick."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.pid = os.getpid()
        self.watcher = os.urandom(6).hex()
        self._lock = threading.Lock()
        self._waiting: dict[bytes, list[Callable[[], object]]] = {}
        self._listening = False

    def add(self, run_id: str, callback: Callable[[], object]) -> None:
        """Ask to be told of a run. Callers read it after this, so no notice can fall in between."""
        with self._lock:
            self._waiting.setdefault(run_id.encode(), []).append(callback)

    def listen(self) -> None:
        """Subscribe, if this process has not yet. The subscription ends by itself when nobody waits."""
        with self._lock:
            if not self._listening:
                self._listening = True
                threading.Thread(target=self._listen, name="onward-notices", daemon=True).start()

    def remove(self, run_id: str, callback: Callable[[], object]) -> None:
        """Stop listening."""
        with self._lock:
            callbacks = self._waiting[run_id.encode()]
            callbacks.remove(callback)
            if not callbacks:
                del self._waiting[run_id.encode()]

    def _tell(self, run_id: bytes | None) -> None:
        with self._lock:
            lists = self._waiting.values() if run_id is None else [self._waiting.get(run_id, [])]
            callbacks = [callback for callbacks in lists for callback in callbacks]
        for callback in callbacks:
            callback()

    def _is_needed(self) -> bool:
        with self._lock:
            self._listening = bool(self._waiting)
            return self._listening

    def _listen(self) -> None:
        while True:
            connection = self._ledger.link.connection()
            try:
                return self._follow(connection)
            except (redis.RedisError, OSError):
                if not self._is_needed():
                    return
                time.sleep(0.2)
                self._tell(None)  # with no subscription, as on a full server, waiters must look for themselves
            finally:
                connection.disconnect()

    def _follow(self, connection: Any) -> None:
        connection.send_command("SUBSCRIBE", f"{self._ledger.prefix}{Key.WAITER_CHANNEL}{self.watcher}")
        connection.read_response()
        # Whatever ended while there was no subscription went unheard.
        self._tell(None)
        while True:
            if not connection.can_read(timeout=QUIET_SECONDS):
                if not self._is_needed():
                    return
                connection.send_command("PING")  # a connection that died silently times out on the answer
            kind, *rest = connection.read_response()
            if kind == b"message":
                self._tell(rest[1])
