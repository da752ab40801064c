"""What a worker loads to get the crashing app with its traps set."""

from tests.faults.crashing import with_traps

app = with_traps()
