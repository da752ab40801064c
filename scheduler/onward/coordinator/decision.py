"""A change to a run as a whole, built up in memory and then committed against the revision it read."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from onward.coordinator.admission import as_seen
from onward.coordinator.state import Answer, Entry, Head, Letter, Move, Note, Question, RunState, StepState, Tally
from onward.flows.plan import Plan, StepPlan

MAX_NOTES = 50


@dataclass
class Decision:
    """Changes `run` in place, and remembers what the ledger must write."""

    plan: Plan
    run: RunState
    read: Callable[[str], bytes]  # gives a stored value by its name
    id: str = ""
    moves: dict[str, Move] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)  # steps that today's code does not have
    new_letters: list[Letter] = field(default_factory=list)
    closed_letters: list[str] = field(default_factory=list)
    cancel_children: list[str] = field(default_factory=list)
    inputs_set: dict[str, bytes] = field(default_factory=dict)  # by the value's name
    resolutions: dict[str, bytes] = field(default_factory=dict)  # by map: what a person said of its uncertain writes
    questions: dict[str, Question | None] = field(default_factory=dict)
    answers: dict[str, Answer] = field(default_factory=dict)
    stops: bool = False  # workers must look whether their attempts are still wanted
    wake_at: int = 0

    @property
    def head(self) -> Head:
        """The run's head, to read and to change."""
        return self.run.head

    def state(self, step: StepPlan) -> StepState:
        """The step's state so far."""
        return self.run.states[step.name]

    def tally(self, step: StepPlan) -> Tally:
        """A map's counts; all zero for any other step."""
        return self.run.tallies.get(step.name) or Tally()

    def inputs(self, step: StepPlan) -> dict[str, StepState]:
        """The step's inputs, as it sees them."""
        late, states = self.state(step).late, self.run.states
        return {name: as_seen(states[name], self.plan.by_name[name], name in late) for name in step.sources}

    def value(self, name: str) -> bytes:
        """The JSON of a step that has a value."""
        move = self.moves.get(name)
        return move.value if move and move.value else self.read(name)

    def trial(self) -> "Decision":
        """A decision on a copy of the run, to see what a change would do."""
        return Decision(self.plan, copy.deepcopy(self.run), self.read)

    def move(self, step: StepPlan, move: Move) -> None:
        """Give the step its next state."""
        if earlier := self.moves.get(step.name):
            move.value = earlier.value if move.value is None else move.value
            move.entry = move.entry or earlier.entry
        self.moves[step.name] = move
        self.run.states[step.name] = move.state

    def amend(self, step: StepPlan, **changes: object) -> None:
        """Change some fields of the step's state, if they differ."""
        state = self.state(step)
        if any(getattr(state, name) != value for name, value in changes.items()):
            self.move(step, Move(replace(state, **changes)))

    def wake(self, at: int) -> None:
        """Ask for another decision no later than `at`."""
        self.wake_at = min(self.wake_at or at, at)

    def note(self, action: str, by: str, letters: tuple[str, ...] = (), *, id: str = "") -> None:
        """Record on the run what an operator did."""
        self.head.notes = (*self.head.notes, Note(self.run.now, action, by, letters, id or self.id))[-MAX_NOTES:]


def keeping_history(old: StepState, new: StepState) -> Move:
    """A first success is not logged, since the unit's state shows it. Log it before that state is replaced."""
    if old.logged or not old.started or not old.answered:
        return Move(new)
    new.logged = 1
    return Move(new, entry=implied_entry(old))


def implied_entry(state: StepState) -> Entry:
    """The history of a unit whose only attempt succeeded."""
    return Entry(0, state.role, state.worker, state.started, state.took, "succeeded", read=state.read)
