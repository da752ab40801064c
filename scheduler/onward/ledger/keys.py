"""The names of an app's keys and fields. The Lua scripts get them from here too."""

from enum import StrEnum


class Key(StrEnum):
    """What follows "APP:". One that ends in a colon is followed by a name or an id."""

    CONFIG = "config"
    CONFIG_HISTORY = "config:history"
    PLANS = "plans"
    LUA_PLANS = "plans:lua"
    FLOWS = "flows"
    RELEASES = "releases"
    RELEASE_ORDER = "releases:order"
    WORKER_RELEASES = "releases:workers"

    RUN = "run:"
    RUN_INDEX = "runs:"
    SUBMIT_KEY = "key:"
    BATCH = "key::batch:"
    EXPIRY_COMPLETED = "expiry:completed"
    EXPIRY_OTHER = "expiry:other"
    EXPIRY_KEYS = "expiry:keys"
    TIMERS = "due"

    READY_LISTS = "ready"
    READY_LIST = "ready:"
    CELERY_QUEUE = "queue:"
    PAUSED = "paused:"

    WORKERS = "workers"
    LEASES = "leases"
    RETURNED = "returned"
    WORKER_SESSIONS = "sessions:"
    SESSION = "session:"
    STOPS = "stops"

    LIMIT = "limit:"
    LIMIT_TOTALS = "limit::totals"
    LIMIT_REVIEWS = "limits"
    BREAKERS = "breakers"
    BREAKER = "breaker:"
    WAITING = ":waiting"  # follows the key of a limit or a breaker
    WOKEN = ":woken"  # follows the key of a limit

    LETTERS = "letters"
    LETTERS_BY_TIME = "letters:all"
    LETTER_GROUPS = "letters:groups"
    LETTER_GROUP = "letters:group:"

    SCHEDULES = "schedules"
    UNARMED_SCHEDULES = "schedules:unarmed"
    PAUSED_SCHEDULES = "schedules:paused"
    DORMANT_SCHEDULE = "schedules:dormant:"
    DRILLS = "drills"
    PENDING_DRILLS = "drills:pending"
    REPLY = "reply:"
    STATS = "stats"
    MEMORY = "memory"
    CANARY = "canary:"
    VIRTUAL_TIME = "now"

    # Channels. A server's databases share them, so that of the workers ends in the database's number.
    WORKER_CHANNEL = "notices:"
    WAITER_CHANNEL = "ended:"
    CONFIRM = "confirm"  # nobody listens: a message is replicated, which gives WAIT something to wait for


CHORE_KEYS = (Key.UNARMED_SCHEDULES, Key.PENDING_DRILLS)  # while one of these exists, workers do their chores


class RunKey(StrEnum):
    """What follows a run's key. One that ends in a colon is followed by a step's name."""

    ITEMS = ":items:"
    WAITING_ITEMS = ":todo:"
    CHILDREN = ":children:"
    HISTORY = ":history"
    JOURNALS = ":journals"
    QUESTIONS = ":disputes"
    ANSWERS = ":rulings"


class Field(StrEnum):
    """Fields of a run's hash, followed by a step's name, and of a map's hash, followed by an item's index."""

    HEAD = "head"
    INPUT = "input"
    STATE = "s:"
    VALUE = "v:"
    TALLY = "t:"
    ARGUMENT = "a:"
    ITEM_KEY = "k:"
    RESOLUTIONS = "resolved:"


def value_field(name: str) -> str:
    """The field of a step's value, or of one of the run's inputs."""
    return Field.VALUE + name if name else Field.INPUT


class ListKind(StrEnum):
    """What follows the lane in the name of a ready list."""

    STEPS = ""
    MAPS = ":maps"
    JOINS = ":joins"
    SUSPECTS = ":suspects"
