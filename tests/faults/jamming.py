"""The shared app, in a worker whose main thread hangs once it gets SIGWINCH."""

import signal
import time

from onward.runtime import main_process
from tests.faults.flows import app  # noqa: F401

main_process.CONSUMER_SILENCE = 2.0
signal.signal(signal.SIGWINCH, lambda *_: time.sleep(600))
