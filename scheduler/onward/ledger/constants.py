"""What Python and the Lua scripts must agree on. The scripts write `Const.NAME` and `Reply.NAME`."""

from enum import StrEnum

FORMAT = 2
UPGRADING = "1.5"  # the format during an upgrade, which the releases on both sides of it refuse
UPGRADED_FORMATS = frozenset({"1", UPGRADING})
DAY_MS = 86_400_000
HEARTBEAT_MS = 500
WATCH_MS = 10_000  # between a worker's looks at the server's memory and evictions
KEEP_STOPS_MS = 10_000  # a worker that was silent for half of this checks all of its attempts for stops
LARGE_FLOW = 100  # steps, past which a decision takes long enough to be shared and locked

CLAIM_SIZE = 1024  # the most attempts in one claim, so that an attempt's number tells which call claimed it
BATCH_COST = 2500  # microseconds of sync work that a process claims at once
INLINE_BYTES = 256 << 10  # inputs past this are read by the worker, and not sent with the claim
READ_BYTES = 4 << 20  # a call stops reading once it has so much

HISTORY_FIRST, HISTORY_LATEST = 5, 15
LETTER_GROUP_LENGTH = 16
TIME_BUCKETS_MS = (1, 5, 25, 100, 500, 2500, 10_000, 60_000, 600_000)  # one more bucket takes the rest


class Reply(StrEnum):
    """Answers and errors that several transitions share."""

    NO_PLAN = "NO_PLAN"
    LOCKED = "ONWARD_LOCKED"
    EVICTED = "ONWARD_EVICTED"
    WRONG_FORMAT = "ONWARD_FORMAT"
