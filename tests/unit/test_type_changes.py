"""Which stored values a step of a changed type may read."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal

import pytest

from onward.flows.deploys import MisfitError, RunCodec, Version, is_related
from onward.values.codec import Codec
from onward.values.json_text import split_list
from tests.faults.retyped import Approved, Rejected

DAY = date(2024, 1, 1)
Size = StrEnum("Size", "S M")


def read(old, new, value):
    writer = Codec(old, "step")
    return RunCodec(Codec(new, "step"), Version(writer.type_name, writer.shape), lambda: True).decode(
        writer.encode(value)
    )


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        (int, int | None, 1),
        (int | None, int, 1),
        (int, str | int, 1),
        (date, str | date, DAY),
        (Decimal, Any, Decimal("1.10")),
        (Literal["a", -1], Literal["a", -1, "b"], -1),
        (Literal["a"], str, "a"),
        (Literal[Size.S], Size, Size.S),
        (Approved, Rejected | Approved, Approved(id=1)),
        (list[Approved], Sequence[Rejected | Approved], [Approved(id=1)]),
        (dict[str, tuple[date, ...]], dict[str, tuple[str | date, ...]], {"a": (DAY,)}),
    ],
)
def test_a_value_is_read_as_what_it_was(old, new, value):
    assert is_related(Codec(old, "step").type_name, Codec(new, "step"))
    assert repr(read(old, new, value)) == repr(value)


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        (int | None, int, None),
        (int | str, int, "007"),
        (str, int, "1"),
        (Approved, Rejected, Approved(id=1)),
        (Approved, Any, Approved(id=1)),
        (Approved | Rejected, Approved, Rejected(id=1)),
    ],
)
def test_a_value_that_would_be_misread_is_left_for_another_release(old, new, value):
    with pytest.raises(MisfitError):
        read(old, new, value)


def test_a_whole_number_serves_as_a_float():
    assert repr(read(int, float, 1)) == "1.0"


def test_the_items_of_a_list_are_read_as_what_they_were():
    old, new = Codec(list[date], "step"), Codec(list[str | date], "step")
    items = RunCodec(Codec(str | date, "item"), Version(old.type_name, old.shape), lambda: True, whole=new)
    assert list(map(items.decode, split_list(old.encode([DAY])))) == [DAY]


@pytest.mark.parametrize("name", ["str", "__import__('this')", "list[", "int.real", "Literal[Size.L]"])
def test_any_other_name_is_unrelated(name):
    assert not is_related(name, Codec(int, "step"))
