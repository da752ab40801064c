"""A run as it is stored. The ledger's scripts use the same field names, and omit the same defaults.

Times are milliseconds on Redis's clock.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from msgspec import Struct

from onward.flows.plan import COMPENSATE, RUN, UNDO
from onward.outcomes import Failure
from onward.statuses import ANSWERED, RunStatus, StepStatus

UNFINISHED = frozenset({StepStatus.PENDING, StepStatus.RUNNING, StepStatus.FAILED_RETRYABLE})
_REDONE = frozenset(
    {StepStatus.FAILED_FINAL, StepStatus.SKIPPED, StepStatus.BLOCKED, StepStatus.CANCELLED, StepStatus.UNDONE}
)

# Fields that are stored under other names. The Lua sources use the left ones, which `ledger/library.py` replaces.
STORED_NAMES = {
    "write_uncertain": "unsure",
    "needs_admission": "doubt",
    "needs_gate": "irregular",
    "decide_every_step": "watched",
    "letter_topics": "lettered",
    "waits_for_person": "asks",
    "session_id": "hold",
    "attempt_number": "serial",
    "has_questions": "conflicted",
}

# Why a step that did not answer has a value all the same.
PARTIAL, DEFAULT, STALE = "partial", "default", "stale"

# A run's values go by the names of their steps. Its inputs have names that no step can have.
RUN_INPUT, PROPOSED_INPUT = "", "input:proposed"


def earlier_input(number: int) -> str:
    """The name of an input that a replay has replaced. They count from 1."""
    return f"input:{number}"


class Phase(StrEnum):
    """Where a unit's work is. Every phase but IDLE has a timer, an entry in a list or a live owner behind it."""

    IDLE = ""
    READY = "ready"
    DELAYED = "delayed"
    RUNNING = "running"
    PARKED = "parked"  # waits for child runs, or for a signal
    LIMITED = "limited"  # waits for its limit or its breaker
    OPEN = "open"  # a map whose items are under way
    STAGED = "staged"  # an item that waits for its turn in the map


CLEANUP_ROLES = frozenset({COMPENSATE, UNDO})


def must_finish(phase: Phase, is_cleanup: bool, lists_items: bool, is_unresolved: bool, acts: bool) -> bool:
    """Whether a unit goes on although its run no longer waits for it. The ledger's scripts get this as a table.

    True for a compensator or an undo (`is_cleanup`); for an uncertain write, or a step whose child runs or task go on
    (`is_unresolved`); and for a running attempt that may write or start such work (`acts`).
    """
    if phase is Phase.IDLE or is_cleanup:
        return phase is not Phase.IDLE
    if lists_items or phase is Phase.STAGED:
        return False
    return is_unresolved or (acts and phase is Phase.RUNNING)


class LostAttempt(Struct, frozen=True, array_like=True):
    """An attempt whose worker lost its lease. It counts as a crash only if that worker has not come back."""

    worker: str
    at: int
    role: str
    was_alone: bool


class _Position(Struct, omit_defaults=True, rename=STORED_NAMES):
    """Where a unit is. docs/architecture.md has the table of its phases."""

    status: StepStatus = StepStatus.PENDING
    phase: Phase = Phase.IDLE
    role: str = RUN
    due: int = 0
    reason: str = ""  # why it waits, in words
    since: int = 0  # when it was first found that no worker can run it


class _Admission(_Position):
    """What it lacks before it is ready."""

    waiting: int = -1  # inputs that have not ended; -1 is all of them
    needs_admission: bool = False  # an input ended without a plain value, so the coordinator must admit it
    awaiting: bool = False  # it lacks only a signal, or an input that is being repaired
    deadline: int = 0
    late: tuple[str, ...] = ()  # the inputs that missed its deadline
    chord: bool = False  # one of its branches has left its process, so it runs as the body of a chord


class _LatestAttempt(_Admission):
    """The session's id and the attempt's number are the token that a settlement must show."""

    session_id: str = ""
    attempt_number: int = 0
    worker: str = ""
    started: int = 0
    took: float = 0.0
    read: dict[str, int] = {}  # versions of the inputs, where they are not 1
    logged: int = 0  # attempts in its history


class _Failures(_LatestAttempt):
    """Its failures and crashes so far."""

    attempts: int = 0  # of the primary handler
    tries: int = 0  # failures charged to the current role
    checks: int = 0  # failures of the reconciler
    crashes: int = 0
    lost: tuple[LostAttempt, ...] = ()
    suspect: str = ""  # after a crash of a shared process, the group with which it runs again, apart from other work
    write_uncertain: bool = False  # a write that may or may not have happened
    resume: str = RUN  # the role that the reconciler is checking on
    error: Failure | None = None
    halted: bool = False  # nobody awaits it, but it may not be cut short


class _Wait(_Failures):
    """Its handler's wait. A parked unit is ready again at the first of `children`, `signal` and `due`."""

    children: tuple[str, ...] = ()
    any_child: bool = False
    signal: str = ""
    waits_for_person: bool = False  # all that it waits for depends on a person
    delegated: bool = False  # child runs or a task do its work, from its wait until its handler returns or fails
    spawned: bool = False  # it has started a child run, in any attempt


class _MapPass(_Wait):
    """Only for a map's own unit: which of its items run in this pass."""

    listed: bool = False  # it has its items
    streaming: bool = False  # it gets its items one by one, as the map before it ends them
    refresh: bool = False  # it runs only its outdated items again
    redo_all: bool = False  # its finished items run again too
    new_input: bool = False  # its finished items were made from an earlier input of the run
    passed: bool = False  # the run has moved past its failed writes


class StepState(_MapPass):
    """The state of a unit, which is one step or one item of a map: the parts above, and how it ended.

    The parts are base classes, so that the scripts decode one flat record.
    """

    version: int = 1  # grows with each repair, replay or rerun
    draft: str = ""  # PARTIAL, DEFAULT or STALE
    untrusted: bool = False
    gap: str = ""  # what its value lacks
    has_questions: bool = False  # it left an open question
    basis: dict[str, str] = {}  # of a signal: by "reader|input", a digest of the value that its answer counts for
    aborted: bool = False  # its failure fails the run
    causes: tuple[str, ...] = ()  # the steps that blocked it
    stuck: Failure | None = None  # its compensator or undo gave up
    undone: bool = False
    epoch: int = 0  # goes into the idempotency key

    @property
    def closed(self) -> bool:
        """Whether it has ended on the main path. Its compensator or undo may still be running."""
        return self.status not in UNFINISHED

    @property
    def answered(self) -> bool:
        """Whether one of its handlers gave its value, which is then no draft or default."""
        return self.status in ANSWERED

    @property
    def has_value(self) -> bool:
        """Whether it has a value, a draft or a default."""
        return self.status in ANSWERED or bool(self.draft)

    @property
    def falls_short(self) -> bool:
        """Whether a replay runs it again."""
        return not self.closed or self.status in _REDONE or bool(self.gap or self.late) or self.undone

    @property
    def trusted(self) -> bool:
        """Whether it is a primary success on inputs that were all present and trusted."""
        return self.status is StepStatus.SUCCESS and not self.untrusted

    @property
    def keeps_trust(self) -> bool:
        """Whether what reads it can be trusted: it is trusted, or was not taken on trusted grounds."""
        return self.status in (StepStatus.SUCCESS, StepStatus.NOT_TAKEN) and not self.untrusted


class Tally(Struct, omit_defaults=True, rename=STORED_NAMES):
    """Counts of a map's items, kept by the ledger so that no decision has to read them all."""

    total: int = 0
    queued: bool = False  # the map has an entry in a ready list
    out: int = 0  # handed out and not yet done
    running: int = 0
    closed: int = 0
    ok: int = 0
    valued: int = 0  # those with a value, a draft or a default
    degraded: int = 0
    repairing: int = 0
    repaired: int = 0
    untrusted: int = 0
    gaps: int = 0
    faults: int = 0
    blocked: int = 0
    busy: int = 0  # those for which `must_finish` is true
    write_uncertain: int = 0
    spawned: int = 0
    asking: int = 0  # those that wait for a person
    undone: int = 0
    undo_failed: int = 0
    compensation_failed: int = 0
    error: Failure | None = None
    stuck: Failure | None = None


class Note(Struct, omit_defaults=True):
    """Something that an operator did to a run."""

    at: int
    action: str
    by: str = ""
    letters: tuple[str, ...] = ()
    id: str = ""  # of the decision, by which a caller whose reply was lost knows that it was committed


class Proposal(Struct, omit_defaults=True):
    """A replay whose new input a worker has yet to check."""

    id: str
    by: str = ""
    from_step: str = ""
    resolved: dict[str, str] = {}  # JSON by write, or "" for one that did not happen
    cancelled: bool = False  # whether the run was cancelled when this was proposed


class LateWrite(Struct, omit_defaults=True, tag=True):
    """A write's result that came after its attempt was given up, until a decision has acted on it.

    The tag keeps it from being empty, which Lua would store as an array.
    """

    failure: Failure | None = None  # what a letter would say; none if the write did not happen
    stands_apart: bool = False  # no unit's state shows this write, so no undo or replay knows of it


class Head(Struct, omit_defaults=True, rename=STORED_NAMES):
    """What belongs to a run as a whole. The scripts also keep `watchers` (who waits) and `bytes` (its values' size)."""

    plan: str
    status: RunStatus
    created: int
    updated: int = 0
    revision: int = 0
    locked_until: int = 0  # while a decision is being made on a busy run
    open: int = 0  # steps that the main path is not done with
    key: str = ""
    priority: str = "normal"
    start_at: int = 0
    deadline: int = 0
    parent: str = ""
    depth: int = 0
    trace: dict[str, str] = {}
    ended: bool = False  # the main path has ended
    settled: bool = False  # compensators and undos have ended too
    cancelled: bool = False
    cancel_id: str = ""  # of the latest call that cancelled it
    overdue: tuple[str, ...] = ()  # what was unfinished when time ran out
    needs_gate: bool = False  # not every step was a success, or it had a decision, so Lua may not complete it
    decide_every_step: bool = False  # every step's end needs a decision
    barrier: bool = False  # a map waits for all of the map before it
    has_questions: bool = False  # it has, or once had, a question for a person
    provisional: bool = False  # a repair may yet change a value, so only the coordinator starts a write
    replays: int = 0
    earlier_inputs: int = 0
    proposal: Proposal | None = None
    letters: dict[str, str] = {}  # open dead letters by topic
    letter_topics: tuple[str, ...] = ()  # topics that had their letter, open or discarded
    letters_made: int = 0
    notes: tuple[Note, ...] = ()
    late_writes: dict[str, LateWrite] = {}  # by "step|item"


class Question(Struct, omit_defaults=True, rename={"details": "conflict", "waived": "kept", "answered": "ruled"}):
    """What a step's result leaves for a person to decide. A run has at most one about each subject."""

    step: str
    since: int
    details: dict[str, Any]
    waived: bool = False  # it is reported, and holds nothing back
    answered: bool = False  # it stays open until its step has run again
    topic: str = "conflict"  # also the reason of its dead letter


class Answer(Struct, forbid_unknown_fields=True):
    """What a person said to a question, and that question's details. Release 0.1.0 stored no details."""

    value: Any
    details: dict[str, Any] | None


class Letter(Struct, omit_defaults=True):
    """A dead letter as it is stored."""

    id: str
    run_id: str
    flow: str
    step: str
    reason: str  # "failed", "uncertain", "timeout", "items", "late", "compensate", "undo" or a question's topic
    error: Failure
    created: int
    items: int = 0


class Entry(Struct, omit_defaults=True):
    """One attempt in a unit's history."""

    number: int
    role: str
    worker: str
    started: int
    took: float
    decision: str
    error: Failure | None = None
    read: dict[str, int] = {}
    lost: bool = False  # it was settled in its process's place


@dataclass(slots=True)
class RunState:
    """A run's steps at one revision."""

    id: str
    now: int
    head: Head
    states: dict[str, StepState]
    tallies: dict[str, Tally] = field(default_factory=dict)
    questions: dict[str, Question] = field(default_factory=dict)  # by subject

    @property
    def open_questions(self) -> dict[str, Question]:
        """The questions that hold the run, by the name that each has as a blocker: "topic:subject"."""
        return {f"{one.topic}:{subject}": one for subject, one in self.questions.items() if not one.waived}

    @property
    def has_open_question(self) -> bool:
        """Whether a question holds the run."""
        return any(not one.waived for one in self.questions.values())


@dataclass(slots=True)
class Move:
    """A unit's next state, with the reason in words and what is stored beside it."""

    state: StepState
    words: str = ""
    delay: float = 0.0
    value: bytes | None = None
    entry: Entry | None = None
