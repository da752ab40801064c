"""Replacing a forked process by a new interpreter, which imports the app and so has its own connections and threads.

It keeps its id and its pipes, so to Celery it is still the process that was forked.
"""

import os
import pickle
import signal
import stat
import subprocess
import sys
from dataclasses import dataclass
from typing import IO, NoReturn

from celery.platforms import set_pdeathsig

from onward.runtime.leftovers import open_descriptors
from onward.runtime.slots import INTERRUPT, unnamed_file

IMPORT_SECONDS = 120


@dataclass(frozen=True)
class Program:
    """A module whose `main(file)` unpickles the origin, a task and the kept descriptors, and imports the app."""

    module: str
    origin: object

    def obstacle(self) -> str | None:
        """Try it with no task. It overwrites its file with what went wrong, or with None."""
        with unnamed_file() as file:
            command = self._command(file, None, [])
            try:
                subprocess.run(command, stdin=subprocess.DEVNULL, pass_fds=[file.fileno()], timeout=IMPORT_SECONDS)
            except subprocess.TimeoutExpired:
                return f"the import took more than {IMPORT_SECONDS} s"
            file.seek(0)
            answer = pickle.load(file)
        return "the import ended its process" if isinstance(answer, tuple) else answer

    def become(self, task: object, shared_file: int) -> NoReturn:
        """Run it in the place of this process."""
        file = unnamed_file()
        pipes = [one for one, status in open_descriptors().items() if stat.S_ISFIFO(status.st_mode)]
        kept = [one for one in (*pipes, shared_file, file.fileno()) if not os.get_inheritable(one)]
        for descriptor in kept:
            os.set_inheritable(descriptor, True)
        for signum in (signal.SIGINT, INTERRUPT):
            signal.signal(signum, signal.SIG_IGN)
        set_pdeathsig(signal.SIGKILL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.execv(sys.executable, self._command(file, task, kept))

    def _command(self, file: IO[bytes], task: object, kept: list[int]) -> list[str]:
        pickle.dump((self.origin, task, kept), file)
        file.seek(0)
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        return [sys.executable, *flags, "-P", "-c", f"from {self.module} import main; main({file.fileno()})"]
