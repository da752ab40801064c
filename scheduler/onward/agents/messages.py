"""What passes between a supervisor, its decider and its roles. All of it is plain data."""

from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any, Protocol, Self, TypeVar, cast

import msgspec
from pydantic import BaseModel, ConfigDict, Field, JsonValue, StringConstraints, model_validator
from pydantic_core import to_json

from onward.client.run import Run
from onward.errors import InputError, NotFoundError
from onward.flows.graph import Graph
from onward.flows.names import nearest
from onward.statuses import RunStatus
from onward.values.codec import Codec
from onward.values.json_text import About, pack

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_Name = Annotated[str, StringConstraints(min_length=1, max_length=500)]
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


class _Message(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        revalidate_instances="always",
        json_schema_serialization_defaults_required=True,
    )


class _Carrier(_Message):
    """A message that holds users' values as JSON. Their notes travel beside its fields, and so stay out of prompts."""

    def _with_notes(self, notes: Mapping[str, About]) -> Self:
        kept = {name: About(one.types, one.details) for name, one in notes.items() if one.types or one.details}
        if kept:
            self.__dict__["_notes"] = msgspec.json.encode(kept, order="sorted").decode()
        return self

    def _stored(self, name: str, value: JsonValue) -> bytes:
        notes = msgspec.json.decode(self.__dict__.get("_notes", "{}"), type=dict[str, About])
        return pack(notes.get(name, About()), to_json(value))


class Dispatch(_Message):
    """A request to have one role do one piece of work."""

    role: _Name = Field(description="The name of one of the state's roles.")
    goal: _Text = Field(description="What the role is to find out or do.")
    inputs: list[_Name] = Field(
        default_factory=list, max_length=100, description="What the role is given, from the state's inputs."
    )
    expects: _Name = Field(description="The schema of the answer: what the state says that the role returns.")
    reason: _Text = Field(description="Why this work is needed.")
    budget: float = Field(gt=0, description="How much of the budget that is left the role may spend.")


class Decision(_Message):
    """Either dispatches, which run in parallel, or a proposal to stop."""

    dispatches: list[Dispatch] = Field(default_factory=list, description="Empty when stopping.")
    stop: bool = Field(default=False, description="True to propose that no more work is dispatched.")
    reason: str = Field(default="", max_length=4000, description="Why this is the next move.")
    missing: str = Field(default="", max_length=500, description="When stopping: what is still lacking, if anything.")

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if bool(self.dispatches) == self.stop:
            raise ValueError("give either dispatches or stop=true")
        return self


def decision_schema() -> dict[str, Any]:
    """The JSON schema of a `Decision`, for a model's structured output. Every field is required in it."""
    schema = Decision.model_json_schema(mode="serialization")
    for field in schema["properties"].values():
        field.pop("default", None)
    return schema


class Assignment(_Carrier):
    """The input of a role's run: an accepted dispatch, with the values that it refers to."""

    goal: str
    reason: str = ""
    budget: float
    inputs: dict[str, JsonValue] = Field(default_factory=dict)

    def read(self, name: str, type: type[T]) -> T:
        """One of the inputs, checked against a type."""
        if name not in self.inputs:
            raise NotFoundError(f"the dispatch gave no input {name!r}{nearest(name, self.inputs)}")
        codec: Codec[T] = Codec(type, f"the input {name}")
        with suppress(InputError):  # the notes were made for the sender's type, and need not fit this one
            return codec.decode(codec.normalise(self._stored(name, self.inputs[name])))
        return codec.decode(codec.normalise(to_json(self.inputs[name])))


class Assignable(Protocol[T_co]):
    """A job or a flow whose one input is an `Assignment`."""

    graph: Graph

    def submit(self, assignment: Assignment, /) -> Run[T_co]:
        """Only its type matters here."""


class Result(_Message):
    """How a dispatch ended. `id` is its round and place, as in "2.1". It has a `value` unless it has an `error`."""

    id: str
    role: str
    goal: str
    status: RunStatus
    trusted: bool
    value: JsonValue = None
    error: str | None = None
    cut: bool = False  # `value` is only the start of its JSON text


class Check(StrEnum):
    """The check that refused a decision or a dispatch."""

    MALFORMED = "malformed"
    UNKNOWN_ROLE = "unknown_role"
    FORBIDDEN = "forbidden"
    SCHEMA = "schema"
    INPUT = "input"
    DUPLICATE = "duplicate"
    BUDGET = "budget"
    TIME = "time"
    EARLY_STOP = "early_stop"


class Refusal(_Message):
    """Something that a decider asked for and did not get."""

    check: Check
    message: str
    dispatch: Dispatch | None = None


class Offer(_Message):
    """A role as a decider sees it. `cost` is the least budget that a dispatch may give it."""

    name: str
    description: str
    returns: str
    cost: float


class State(_Message):
    """What a decider is shown each round. `state.model_dump_json()` is small enough for a prompt."""

    round: int
    rounds_left: int  # after this one
    budget_left: float
    seconds_left: float | None = None
    roles: list[Offer] = Field(default_factory=list)
    inputs: list[str] = Field(default_factory=list)  # what a dispatch may refer to
    results: list[Result] = Field(default_factory=list)
    refusals: list[Refusal] = Field(default_factory=list)  # of the round before


class Ending(StrEnum):
    """Why a supervisor ended. All but `STOPPED` leave a gap."""

    STOPPED = "stopped"
    OUT_OF_ROUNDS = "out of rounds"
    OUT_OF_BUDGET = "out of budget"
    OUT_OF_TIME = "out of time"


class Supervision(_Carrier):
    """The value of a supervisor step."""

    ending: Ending
    rounds: int
    spent: float
    results: list[Result]

    def values(self, role: Assignable[T]) -> list[T]:
        """What one role answered, in the order of its dispatches."""
        graph = role.graph
        assert graph.result_node
        answered = (result for result in self.results if result.role == graph.name and result.error is None)
        return [cast(T, graph.result_node.codec.decode(self._stored(result.id, result.value))) for result in answered]
