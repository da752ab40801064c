from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, NewType, TypeVar

import pytest
from pydantic import BaseModel
from typing_extensions import TypeAliasType, TypedDict

from onward.values.compatibility import cannot_match, item_type

T = TypeVar("T")
UserId = NewType("UserId", int)
Numbers = TypeAliasType("Numbers", list[int])
Many = TypeAliasType("Many", list[T], type_params=(T,))


class Animal(BaseModel): ...


class Dog(Animal): ...


class Shop(BaseModel): ...


class Box(BaseModel, Generic[T]): ...


class Named(TypedDict):
    name: str


class Person(TypedDict):
    name: str
    age: int


@pytest.mark.parametrize(
    ("produced", "wanted"),
    [
        (int, float),
        (Dog, Animal),
        (list[Dog], Sequence[Animal]),
        (tuple[int, bool], Sequence[int]),
        (dict[str, int], Mapping[str, float]),
        (int, int | None),
        (Literal["a"], str),
        (UserId, object),
        (Person, Named),
        (Box[Dog], Box[Animal]),
        (Many[int], Sequence[int]),
    ],
)
def test_a_type_fits_a_wider_one_and_not_the_reverse(produced, wanted):
    assert not cannot_match(produced, wanted)
    assert cannot_match(wanted, produced)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Any, Shop),
        (list, list[int]),
        (Annotated[int, "x"], UserId),
        (Numbers, list[int]),
        (None, type(None)),
        (bool, Literal[True, False]),
    ],
)
def test_types_that_fit_both_ways(one, other):
    assert not cannot_match(one, other)
    assert not cannot_match(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (int, str),
        (None, int),
        (list[int], list[str]),
        (Many[str], Numbers),
        (Shop, Animal),
        (Shop, Named),
        (Box[int], Box[str]),
        (tuple[int], tuple[int, int]),
        (Literal["a"], Literal["b"]),
    ],
)
def test_types_that_fit_neither_way(one, other):
    assert cannot_match(one, other)
    assert cannot_match(other, one)


def test_item_type():
    for annotation in (list[int], Sequence[int], tuple[int, ...], Annotated[Numbers, "x"], Many[int]):
        assert item_type(annotation) is int
    assert item_type(list) is Any
    assert item_type(list[None]) is type(None)
    for annotation in (str, set[int], tuple[int, str], dict[str, int], list[int] | None):
        assert item_type(annotation) is None
