import itertools
import json
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import Path
from typing import Annotated, Any, ForwardRef, Generic, Literal, NamedTuple, Optional, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    RootModel,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
)
from typing_extensions import TypedDict

from onward.errors import DefinitionError, InputError
from onward.values.codec import MAX_DEPTH, MAX_VALUE_BYTES, Codec, canonical_digest, join_list, split_list
from onward.values.json_text import unpack
from onward.values.schemas import encode_by_schema

T = TypeVar("T")


class Shop(BaseModel):
    name: str
    rating: float = 0


class Base(BaseModel):
    name: str


class Extended(Base):
    city: str


class Outward(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_timedelta="float")
    user_id: int = Field(alias="userId")
    note: str = Field("", exclude=True)
    wait: timedelta = timedelta(0)

    @computed_field
    def double(self) -> int:
        return self.user_id * 2


class Tree(BaseModel):
    children: list["Tree"] = []


class Box(BaseModel, Generic[T]):
    content: T


class Lossy(BaseModel):
    price: float

    @field_serializer("price")
    def rounded(self, price):
        return round(price)


class Private(BaseModel):
    _cache: int = PrivateAttr(0)


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Colour(StrEnum):
    RED = "red"


class Level(IntEnum):
    LOW = 1


class Corner(Enum):
    ORIGIN = (0, 0)


@dataclass
class Point:
    x: int
    tags: set[str] = field(default_factory=set)


class Movie(TypedDict):
    title: str


class Pair(NamedTuple):
    left: int
    right: bytes


def holder(annotation):
    return create_model("Holder", payload=(annotation, ...))


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def cycle():
    value = []
    value += [value, value]
    return value


def private_in_use():
    value = Private()
    value._cache = 1
    return value


SURVIVORS = [
    (None, None),
    (int, -(10**400)),
    (float, 0.1 + 0.2),
    (Decimal, Decimal("0.10000000000000000000000000000001")),
    (bytes, b"\xff\x00\xfe"),
    (str, 'quote " \\ \x00 \U0001f600 [[['),
    (datetime, datetime(2024, 1, 2, 3, 4, 5, 6)),
    (datetime, datetime(2024, 1, 2, tzinfo=UTC)),
    (datetime, datetime(2024, 7, 2, tzinfo=ZoneInfo("Asia/Kolkata"))),
    (time, time(1, 2, 3, 4)),
    (timedelta, timedelta(days=-400, microseconds=1)),
    (UUID, UUID(int=7)),
    (set[int], {3, 1, 2}),
    (frozenset[tuple[int, bytes]], frozenset({(1, b"\xff")})),
    (set[str] | list[int], [3, 1]),
    (tuple[int, str], (1, "a")),
    (Sequence[int], [1, 2]),
    (Pair, Pair(1, b"\xff")),
    (Colour, Colour.RED),
    (Level, Level.LOW),
    (Literal["a", 1], 1),
    (Point, Point(1, {"b", "a"})),
    (Movie, {"title": "Up"}),
    (dict[int, str], {1: "a"}),
    (dict[date, Shop], {date(2024, 1, 1): Shop(name="a")}),
    (Outward, Outward(userId=1, note="kept", wait=timedelta(days=9000, microseconds=1))),
    (Tree, Tree(children=[Tree()])),
    (Box[bytes], Box[bytes](content=b"\xff")),
    (RootModel[list[int]], RootModel[list[int]]([1])),
    (Base, Base(name="a")),
    (Base | Extended, Extended(name="a", city="b")),
    (str | date, "2024-01-01"),
    (int | float, 1.0),
    (HttpUrl, HttpUrl("https://example.com/a")),
    (Path, Path("a/b")),
    (Open, Open(more=[1, "a"])),
    (Any, {"a": [1, 2.5, None, True, {"type": "b"}], "big": 10**30}),
]


@pytest.mark.parametrize(("annotation", "value"), SURVIVORS, ids=lambda part: type(part).__name__)
def test_an_unusual_value_comes_back_equal_alone_and_inside_a_model(annotation, value):
    codec = Codec(annotation, "step")
    back = codec.decode(codec.encode(value))
    assert back == value
    assert type(back) is type(value)
    model = holder(annotation)
    codec = Codec(model, "step")
    assert codec.decode(codec.encode(model(payload=value))).payload == value


@pytest.mark.parametrize(("annotation", "value"), SURVIVORS, ids=lambda part: type(part).__name__)
def test_a_process_without_the_code_stores_the_same_json(annotation, value):
    codec = Codec(annotation, "step")
    assert encode_by_schema(codec.schema(), value, "step") == codec.encode(value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, 10**5000),
        (str, "lone \ud800"),
        (dict[str, int], {"\ud800": 1}),
        (Decimal, Decimal("NaN")),
        (datetime, datetime(2024, 1, 1, tzinfo=timezone(timedelta(seconds=90)))),
        (Annotated[float, Field(strict=True)], math.inf),
        (Base, Extended(name="a", city="b")),
        (list[Base], [Extended(name="a", city="b")]),
        (Lossy, Lossy(price=1.5)),
        (Private, private_in_use()),
        (Movie, {"title": "Up", "year": 2009}),
        (Open, Open(more={1, 2})),
        (list[int], itertools.count()),
        (Any, [{"a": itertools.count()}]),
        (Any, cycle()),
        (Any, nested(MAX_DEPTH + 200)),
        (Any, nested(5000)),
        (Any, object()),
        (Any, Shop(name="a")),
        (Any, Colour.RED),
        (Any, OrderedDict(a=1)),
        (list, [Level.LOW]),
        (dict, {1: "a", "1": "b"}),
        (dict, {Colour.RED: "a"}),
        (dict[str, Any], {"set": {1}}),
        (None, 0),
    ],
    ids=lambda part: type(part).__name__,
)
def test_a_value_that_would_change_is_refused_with_its_field(annotation, value):
    with pytest.raises(InputError, match=r"^shop\.price: ") as refusal:
        Codec(annotation, "shop.price").encode(value)
    assert len(str(refusal.value).encode()) < 500
    model = holder(annotation)
    with pytest.raises(InputError, match=r"^shop\.price: payload"):
        Codec(model, "shop.price").encode(model.model_construct(payload=value))


def test_an_enum_whose_values_are_not_json_is_never_changed():
    for annotation in (Corner, Literal[Corner.ORIGIN]):
        with pytest.raises(DefinitionError):
            Codec(annotation, "step")
    with pytest.raises(InputError):
        Codec(Enum("Mixed", {"ORIGIN": (0, 0), "NONE": 0}), "step").encode((0, 0))


def test_infinity_and_nan_are_stored_as_valid_json():
    codec = Codec(list[Shop], "step")
    data = codec.encode([Shop(name="a", rating=-math.inf), Shop(name="b", rating=math.nan)])
    first, second = codec.decode(join_list(split_list(data)))
    assert first.rating == -math.inf
    assert math.isnan(second.rating)


def test_the_repeated_hour_keeps_its_instant():
    codec = Codec(datetime, "step")
    late = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert codec.decode(codec.encode(late)).timestamp() == late.timestamp()


def test_a_mutated_or_constructed_model_is_validated():
    codec = Codec(list[Shop], "step")
    shop = Shop(name="a")
    shop.rating = "high"
    with pytest.raises(InputError, match=r"step: \[1\]\.rating: Input should be a valid number"):
        codec.encode([Shop(name="b"), shop])
    with pytest.raises(InputError, match=r"\[0\]\.name: Field required"):
        codec.encode([Shop.model_construct()])


def test_input_is_converted_to_the_declared_type():
    assert Codec(Shop, "step").encode({"name": "a", "rating": "2"}) == b'{"name":"a","rating":2.0}'


def test_a_validator_that_raises_anything_gives_an_input_error():
    class Picky(BaseModel):
        code: str

        @field_validator("code")
        @classmethod
        def known(cls, code):
            return {}[code]

    with pytest.raises(InputError, match="step: KeyError"):
        Codec(Picky, "step").decode(b'{"code":"a"}')


def test_the_depth_limit_is_exact_and_ignores_brackets_in_text():
    codec = Codec(Any, "step")
    assert codec.decode(codec.encode(nested(MAX_DEPTH))) == nested(MAX_DEPTH)
    assert codec.encode(["\\", '"' + "[" * 500, "", "{" * 500])
    for attempt in (codec.encode, lambda value: codec.normalise(json.dumps(value))):
        with pytest.raises(InputError, match="100 levels"):
            attempt(nested(MAX_DEPTH + 1))
    tree = Tree()
    for _ in range(MAX_DEPTH // 2 - 1):
        tree = Tree(children=[tree])
    trees = Codec(Tree, "step")
    assert trees.decode(encode_by_schema(trees.schema(), tree, "step")) == tree
    with pytest.raises(InputError, match="100 levels"):
        trees.encode(Tree(children=[tree]))


@pytest.mark.parametrize("annotation", [str, Any])
def test_the_size_limit_is_exact(annotation):
    codec = Codec(annotation, "step")
    assert len(codec.encode("x" * (MAX_VALUE_BYTES - 2))) == MAX_VALUE_BYTES
    with pytest.raises(InputError, match="32 MiB"):
        codec.encode("x" * (MAX_VALUE_BYTES - 1))


def test_normalise_takes_aliases_and_names_and_fills_defaults():
    codec = Codec(Outward, "step")
    stored = b'{"user_id":1,"note":"","wait":"PT0S"}'
    assert codec.normalise(' {"userId": "1"} ') == codec.normalise(b'{"user_id":1}')
    assert unpack(codec.normalise(b'{"user_id":1}'))[1] == stored
    for garbage in ("{", "\ud800", b"\xff", ""):
        with pytest.raises(InputError, match=r"^step: "):
            codec.normalise(garbage)


@pytest.mark.parametrize(
    "annotation", [Iterator[int], Callable[[], int], type[int], OSError, list[ForwardRef("Missing")], 5]
)
def test_a_type_that_json_cannot_carry_is_refused_at_definition(annotation):
    with pytest.raises(DefinitionError, match=r"^shop\.price: "):
        Codec(annotation, "shop.price")


@pytest.mark.parametrize(
    ("annotation", "name"),
    [
        (list[Shop], "list[Shop]"),
        (Optional[Annotated[Shop, "note"]], "Shop | None"),  # noqa: UP045
        (str | int, "int | str"),
        (Box[list[Shop]], "Box[list[Shop]]"),
        (tuple[Literal[Colour.RED], ...], "tuple[Literal[Colour.RED], ...]"),
    ],
)
def test_type_names_have_no_module_path(annotation, name):
    assert Codec(annotation, "step").type_name == name


def test_lists_split_and_join_without_touching_numbers():
    items = [b"1.10", b"123456789012345678901234567890", b'{"a":[],"b":"],"}', b"[]"]
    assert split_list(join_list(items)) == items
    assert split_list(join_list([])) == []
    with pytest.raises(InputError, match="not a JSON array"):
        split_list(b"{}")


def test_the_digest_ignores_only_key_order_and_white_space():
    assert canonical_digest(b'{"a":1,"b":[{"y":2,"x":1}]}') == canonical_digest(b'{"b":[{"x":1, "y":2}],\n"a":1}')
    distinct = [
        b"[1,2]",
        b"[2,1]",
        b"1",
        b'"1"',
        b"true",
        b"0.1",
        b"0.10000000000000000001",
        b"1" * 30,
        b"1" * 31,
    ]
    assert len(set(map(canonical_digest, distinct))) == len(distinct)
    with pytest.raises(InputError):
        canonical_digest(b"{")


def test_a_set_is_stored_in_one_order():
    letters = "qwertyuiop"
    assert json.loads(Codec(set[str], "step").encode(set(letters))) == sorted(letters)


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.dates(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(ANYTHING)
def test_nothing_under_any_changes_silently(value):
    codec = Codec(Any, "step")
    try:
        data = codec.encode(value)
    except InputError:
        return
    assert repr(codec.decode(data)) == repr(value)
