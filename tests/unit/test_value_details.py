"""What JSON alone would lose: unset fields, zones, types under `Any`, and the values of libraries."""

import itertools
import json
import math
import sys
import threading
import time as clock
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from dateutil import tz
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    RootModel,
    Secret,
    SecretStr,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)

from onward.errors import DefinitionError, InputError
from onward.values.arguments import Arguments
from onward.values.codec import Codec
from onward.values.json_text import About, canonical_digest, pack, parse, split_list
from onward.values.schemas import encode_by_schema
from onward.values.secrets import MASK, mask

BERLIN = ZoneInfo("Europe/Berlin")
MORNING = datetime(2024, 3, 30, 9, tzinfo=BERLIN)


def crossed(annotation, value):
    codec = Codec(annotation, "step")
    data = codec.encode(value)
    json.loads(data)
    return codec.decode(data)


def by_name(annotation, value):
    codec = Codec(annotation, "step")
    return codec.decode(encode_by_schema(codec.schema(), value, "step"))


def by_name_with_code(annotation, value):
    codec = Codec(annotation, "step")
    return codec.decode(codec.normalise(encode_by_schema(codec.schema(), value, "step")))


def as_item(annotation, value):
    return Codec(annotation, "item").decode(split_list(Codec(list[annotation], "step").encode([value]))[0])


WAYS = pytest.mark.parametrize("way", [crossed, by_name, by_name_with_code, as_item])


class Patch(BaseModel, frozen=True):
    name: str | None = None
    email: str | None = None


class Change(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    tags: list[str] = []
    patch: Patch = Patch()
    others: dict[int, list[Patch]] = {}


@dataclass(frozen=True, slots=True)
class Held:
    patch: Patch
    at: datetime | None = None


class Both(NamedTuple):
    patch: Patch
    at: datetime


@WAYS
@pytest.mark.parametrize(
    ("annotation", "wrap", "unwrap"),
    [
        (Patch, lambda one: one, lambda one: one),
        (Patch | int | None, lambda one: one, lambda one: one),
        (list[Patch], lambda one: [Patch(), one], lambda one: one[1]),
        (deque[Patch], lambda one: deque([one]), lambda one: one[0]),
        (
            frozenset[Patch],
            lambda one: frozenset({one, Patch(email="b")}),
            lambda one: max(one, key=lambda p: bool(p.name)),
        ),
        (Change, lambda one: Change(others={7: [one]}), lambda one: one.others[7][0]),
        (Held, Held, lambda one: one.patch),
        (Both, lambda one: Both(one, MORNING), lambda one: one.patch),
        (RootModel[list[Patch]], lambda one: RootModel[list[Patch]]([one]), lambda one: one.root[0]),
    ],
)
def test_unset_stays_unset_at_any_depth(way, annotation, wrap, unwrap):
    for given in ({"name": "a"}, {"name": "a", "email": None}):
        sent = wrap(Patch(**given))
        back = way(annotation, sent)
        assert back == sent
        assert unwrap(back).model_dump(exclude_unset=True) == given


@WAYS
def test_a_default_that_was_made_or_changed_arrives_equal_and_unset(way):
    sent = Change()
    sent.tags.append("urgent")
    back = way(Change, sent)
    assert (back.id, back.tags, back.model_fields_set) == (sent.id, ["urgent"], set())


class Choosy(BaseModel):
    kind: Literal["choosy"] = "choosy"
    id: UUID = Field(default_factory=uuid4)
    email: str = None
    phone: str | None = None

    @model_validator(mode="after")
    def only_one(self):
        assert not {"email", "phone"} <= self.model_fields_set
        return self


@WAYS
def test_a_model_that_would_refuse_its_own_defaults_crosses(way):
    sent = Choosy(phone="1")
    back = way(Choosy, sent)
    assert (back, back.model_fields_set) == (sent, {"phone"})


def test_people_and_submit_keys_see_the_whole_value_and_no_notes():
    class Login(BaseModel):
        password: SecretStr
        patch: Patch
        at: datetime

    codec = Codec(Login, "step")
    data = codec.encode(Login(password="hunter2", patch=Patch(name="a"), at=MORNING))
    first_release = b'{"password":"hunter2","patch":{"name":"a","email":null},"at":"2024-03-30T09:00:00+01:00"}'
    assert parse(data) == json.loads(first_release)
    assert mask(codec.schema(), data) == json.loads(first_release) | {"password": MASK}
    assert canonical_digest(data) == canonical_digest(first_release)
    assert codec.decode(first_release) == codec.decode(data)


def test_a_value_with_nothing_to_note_is_plain_json():
    assert Codec(Patch, "step").encode(Patch(name="a", email=None)) == b'{"name":"a","email":null}'
    assert Codec(datetime, "step").encode(datetime(2024, 1, 1, tzinfo=UTC)) == b'"2024-01-01T00:00:00Z"'
    lookalike = {"about": {"details": {"unset": ["a"]}}, "value": 1}
    assert crossed(Any, lookalike) == lookalike


CLOCKS = [
    MORNING,
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=BERLIN),
    datetime(2024, 10, 27, 2, 30, tzinfo=BERLIN),
    datetime(2024, 3, 31, 2, 30, tzinfo=BERLIN),
    datetime(1880, 1, 1, tzinfo=BERLIN),
    datetime(2024, 10, 27, 2, 30, fold=1),
    time(9, tzinfo=BERLIN),
    time(2, 30, fold=1),
]


@WAYS
@pytest.mark.parametrize("value", CLOCKS, ids=str)
def test_the_zone_and_the_fold_arrive(way, value):
    kind = type(value)
    model = create_model("Meeting", at=(kind, ...))
    for annotation, sent in [
        (kind, value),
        (Any, value),
        (model, model(at=value)),
        (dict[str, Any], {"a": [{"b": value}]}),
        (dict[kind, int], {value: 1}),
        (set[kind], {value}),
        (tuple[int, kind | None], (1, value)),
    ]:
        assert repr(way(annotation, sent)) == repr(sent)


def test_a_day_later_is_the_same_hour_across_the_clock_change():
    for sent in (MORNING, MORNING.replace(tzinfo=tz.gettz("Europe/Berlin"))):
        assert (crossed(Held, Held(Patch(), sent)).at + timedelta(days=1)).astimezone(UTC).hour == 7


def test_a_validators_zone_stands():
    assert by_name(Annotated[datetime, AfterValidator(lambda at: at.astimezone(UTC))], MORNING).hour == 8


LOOSE = {
    "at": datetime(2024, 1, 1, 1, 1, 1, 5, tzinfo=UTC),
    "day": date(2024, 1, 1),
    "id": UUID(int=7),
    "price": Decimal("1.10"),
    "wait": timedelta(days=-2, microseconds=1),
    "raw": b"\xff\xfe",
    "path": Path("a/b"),
    "pair": (1, (Decimal(2), [])),
    "by": {1: "a", date(2024, 1, 1): UUID(int=1)},
    "text": "2024-01-01",
}


@WAYS
def test_standard_types_under_any_arrive_as_what_they_were(way):
    assert repr(way(dict[str, Any], LOOSE)) == repr(LOOSE)
    model = create_model("Open", __config__=ConfigDict(extra="allow"), held=(Any, ...))
    assert repr(way(model, model(held=LOOSE, **LOOSE))) == repr(model(held=LOOSE, **LOOSE))


def test_a_declared_type_still_converts_what_is_submitted_by_name():
    assert by_name(dict[str, str], {"id": UUID(int=0)}) == {"id": str(UUID(int=0))}
    assert by_name(JsonValue, [date(2024, 1, 1)]) == ["2024-01-01"]


class Approved(BaseModel):
    id: int


class Rejected(BaseModel):
    id: int


class Colour(StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (str | date, date(2024, 1, 1)),
        (str | bytes, b"abc"),
        (float | str, math.inf),
        (str | Colour, Colour.RED),
        (Approved | Rejected, Rejected(id=1)),
        (list[Approved | dict[str, Any]], [{"at": MORNING}, Approved(id=1)]),
        (Any, [math.nan]),
    ],
)
def test_a_union_arrives_as_the_member_that_it_was(annotation, value):
    assert repr(crossed(annotation, value)) == repr(value)


@WAYS
def test_so_it_does_by_name(way):
    sent = [Rejected(id=1), Approved(id=1), date(2024, 1, 1), "2024-01-01", Colour.RED]
    assert repr(way(list[Approved | Rejected | str | date | Colour], sent)) == repr(sent)


def test_a_part_of_the_wrong_type_is_still_refused():
    @dataclass
    class Loose:
        name: str
        more: Any

    with pytest.raises(InputError, match="name"):
        crossed(Loose, Loose(date(2024, 1, 1), None))


def test_stored_data_can_name_nothing_to_import_or_call():
    codec, before = Codec(Any, "step"), set(sys.modules)
    for note in ({"class": "this.s"}, {"type": "this"}, {"type": "eval"}):
        assert codec.decode(pack(About(types=note), b'"1 + 1"')) == "1 + 1"
    with pytest.raises(InputError, match="time zone"):
        Codec(datetime, "step").decode(pack(About(details={"zone": "../this"}), b'"2024-01-01T00:00:00Z"'))
    assert "this" not in set(sys.modules) - before


@dataclass
class Invoice:
    net: Decimal
    gross: Decimal = field(init=False)
    id: UUID = field(init=False, compare=False)
    patch: Patch = field(init=False)
    paid: bool = field(init=False, default=False)
    log: list[datetime] = field(init=False, default_factory=list)
    lock: type(threading.Lock()) = field(init=False, compare=False, repr=False)

    def __post_init__(self):
        self.gross, self.id, self.patch, self.lock = self.net * 2, uuid4(), Patch(), threading.Lock()


@dataclass(frozen=True, slots=True)
class Stamped:
    token: SecretStr = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "token", SecretStr(str(clock.monotonic_ns())))


@WAYS
def test_fields_that_init_does_not_take_arrive_as_they_were(way):
    sent = Invoice(Decimal(2))
    sent.paid, sent.patch = True, Patch(name="a")
    sent.log.append(MORNING)
    back = way(Invoice, sent)
    assert repr(back) == repr(sent)
    assert back.patch.model_fields_set == {"name"}
    assert not back.lock.locked()
    assert way(Stamped, stamped := Stamped()) == stamped


def test_such_fields_are_shown_masked_and_need_not_be_given():
    codec = Codec(Stamped, "step")
    assert mask(codec.schema(), codec.encode(Stamped())) == {"token": MASK}
    assert by_name(Invoice, {"net": "2"}).gross == 4


def test_a_submit_key_overlooks_what_a_dataclass_works_out():
    codec, changed = Codec(list[Invoice], "step"), Invoice(Decimal(2))
    changed.gross += 1
    first_release = canonical_digest(b'[{"net":"2","paid":false,"log":[]}]')
    assert canonical_digest(codec.encode([Invoice(Decimal(2))])) == first_release
    assert canonical_digest(codec.encode([changed])) != first_release


def test_a_secret_and_a_sequence_keep_their_details():
    assert crossed(Secret[datetime], Secret[datetime](MORNING)).get_secret_value().tzinfo is BERLIN
    assert repr(crossed(Sequence[datetime], (MORNING,))) == repr((MORNING,))


def as_frame(value):
    return value if isinstance(value, pd.DataFrame) else pd.DataFrame(value)


RECORDS = PlainSerializer(lambda frame: frame.to_dict("records"))
Frame = Annotated[pd.DataFrame, BeforeValidator(as_frame), RECORDS]


class Sheet(BaseModel, arbitrary_types_allowed=True):
    rows: pd.DataFrame
    title: str = ""

    @field_serializer("rows", when_used="json")
    def write(self, rows):
        return rows.to_dict("list")

    @field_validator("rows", mode="before")
    @classmethod
    def read(cls, rows):
        return as_frame(rows)


@pytest.mark.parametrize("price", [2.5, math.nan])
def test_a_data_frame_crosses_by_its_serializer(price):
    frame = pd.DataFrame({"shop": ["a", "b"], "price": [1.5, price]})
    assert crossed(Frame, frame).equals(frame)
    assert crossed(Annotated[pd.DataFrame, PlainValidator(as_frame), RECORDS], frame).equals(frame)
    assert crossed(list[Sheet], [Sheet(rows=frame)])[0].rows.equals(frame)
    assert by_name(Sheet, Sheet(rows=frame)).rows.equals(frame)

    def job(rows: Frame) -> None: ...

    arguments = Arguments(job, "job")
    assert arguments.decode(arguments.encode({"rows": frame}))["rows"].equals(frame)


def test_a_data_frame_that_its_validator_does_not_bring_back_is_refused():
    with pytest.raises(InputError, match="Timestamp"):
        crossed(Frame, pd.DataFrame({"at": pd.to_datetime(["2024-01-01"])}))


@dataclass
class Salted:
    salt: InitVar[str]


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (pd.DataFrame, "DataFrame needs a serializer and a validator"),
        (list[pd.DataFrame] | int, "DataFrame needs"),
        (Annotated[pd.DataFrame, RECORDS], "needs a validator"),
        (Annotated[pd.DataFrame, BeforeValidator(as_frame)], "needs a serializer"),
        (create_model("Bare", __config__={"arbitrary_types_allowed": True}, rows=(pd.DataFrame, ...)), "DataFrame"),
        (Salted, "InitVar salt"),
        (list[Generator[int, None, None]], "only once"),
        (dict[str, Callable[[], int] | None], "function"),
    ],
)
def test_what_can_never_cross_is_refused_at_load(annotation, cause):
    with pytest.raises(DefinitionError, match=cause):
        Codec(annotation, "step")


class Numbers(BaseModel):
    items: Iterable[int]


@dataclass
class Batch:
    items: Iterable[int]


@pytest.mark.parametrize(
    "make", [list, tuple, iter, lambda items: range(1, 3), lambda items: dict.fromkeys(items).keys()]
)
def test_an_iterable_crosses_and_can_be_read_twice(make):
    assert crossed(Iterable[int], make([1, 2])) == [1, 2]
    assert crossed(dict[str, Iterable[int]], {"a": make([1, 2])}) == {"a": [1, 2]}
    for holder in (Numbers, Batch):
        sent = holder(items=make([1, 2]))
        back = crossed(holder, sent)
        assert list(back.items) == list(back.items) == list(sent.items) == [1, 2]


def test_an_endless_or_wrong_iterable_is_refused():
    with pytest.raises(InputError, match="no end"):
        crossed(Iterable[int], itertools.count())
    with pytest.raises(InputError, match=r"\[1\]"):
        crossed(Iterable[int], iter([1, "x"]))
