from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field, SecretStr

from onward.errors import DefinitionError, InputError
from onward.values.arguments import Arguments
from onward.values.schemas import encode_by_schema


def receipt(to: str, total: "Decimal", *, copies: Annotated[int, Field(gt=0)] = 1): ...


RECEIPT = Arguments(receipt, "receipt")


def test_a_call_is_stored_by_name_and_defaults_are_applied():
    data = RECEIPT.encode_call(("ann",), {"total": Decimal("9.90")})
    assert data == b'{"to":"ann","total":"9.90"}'
    assert data == RECEIPT.encode({"total": "9.90", "to": "ann"})
    assert data == RECEIPT.normalise('{"total": "9.90", "to": "ann"}')
    assert data == encode_by_schema(RECEIPT.schema(), {"to": "ann", "total": Decimal("9.90")}, "receipt")
    assert RECEIPT.decode(data) == {"to": "ann", "total": Decimal("9.90"), "copies": 1}
    assert RECEIPT.names == ("to", "total", "copies")
    assert RECEIPT.type_name == "(to: str, total: Decimal, copies: int)"


@pytest.mark.parametrize(
    ("args", "kwargs", "reason"),
    [
        (("ann",), {}, "total: Field required"),
        (("ann", 1, 2), {}, "got 3 positional arguments"),
        (("ann", 1), {"cc": "bob"}, "cc: Extra"),
        (("ann", 1), {"total": 2}, "total: is given both"),
        (("ann", 1), {"copies": 0}, "copies: Input should be greater"),
    ],
)
def test_a_wrong_call_is_refused(args, kwargs, reason):
    with pytest.raises(InputError, match=f"^receipt: {reason}"):
        RECEIPT.encode_call(args, kwargs)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ({"to": "ann"}, "total: is required"),
        ({"to": 5, "total": 1}, "to: should be string"),
        ({"to": "ann", "total": "lots"}, "total: is not a valid decimal"),
        ({"to": "ann", "total": []}, "total: should be number or string"),
        ({"to": "ann", "total": 1, "cc": 1}, "cc: is not a known field"),
        ({"to": "ann", "total": 1, "copies": 0}, "copies: does not meet exclusiveMinimum = 0"),
        ({"to": object(), "total": 1}, "to: is of type object"),
        ({"to": "\ud800", "total": 1}, "to: holds a lone surrogate"),
        ({"to": "ann", "total": float("nan")}, "total: is not a finite"),
    ],
)
def test_a_wrong_call_is_refused_by_the_schema_alone(value, reason):
    with pytest.raises(InputError, match=f"^receipt: {reason}"):
        encode_by_schema(RECEIPT.schema(), value, "receipt")


def test_any_parameter_name_works():
    def job(json: int, schema: int, model_id: int, _x: int, type: int, self: SecretStr): ...

    arguments = Arguments(job, "job")
    values = (1, 2, 3, 4, 5, SecretStr("pw"))
    assert tuple(arguments.decode(arguments.encode_call(values, {})).values()) == values
    assert arguments.has_secrets
    assert Arguments(lambda: None, "job").encode_call((), {}) == b"{}"


def untyped(x): ...
def starred(*x: int): ...
def double_starred(**x: int): ...
def positional(x: int, /): ...
def unknown(x: "Missing"): ...  # noqa: F821
def not_data(a: int, x: OSError): ...
def field_default(x: int = Field(gt=0)): ...


@pytest.mark.parametrize("fn", [untyped, starred, double_starred, positional, unknown, not_data, field_default])
def test_a_signature_that_cannot_be_stored_is_refused(fn):
    with pytest.raises(DefinitionError, match=r"^job: parameter 'x'"):
        Arguments(fn, "job")
