import traceback
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, Secret, SecretBytes, SecretStr, field_validator
from pydantic.json_schema import SkipJsonSchema

from onward.errors import InputError
from onward.outcomes import Outcome
from onward.values.codec import Codec
from onward.values.schemas import encode_by_schema
from onward.values.secrets import MASK, mask, scrub, secrets_in


class Login(BaseModel):
    user: str
    password: Annotated[SecretStr, Field(min_length=6)] = SecretStr("default-secret")

    @field_validator("password")
    @classmethod
    def allowed(cls, password):
        if "bad" in password.get_secret_value():
            raise ValueError(f"{password.get_secret_value()} is not allowed")
        return password


class Vault(BaseModel):
    logins: list[Login]
    by_name: dict[str, SecretStr | None]
    pair: tuple[int, SecretBytes]
    born: Secret[date]
    either: int | SecretStr
    hidden: SkipJsonSchema[SecretStr]
    inner: "Vault | None" = None


VAULT = Vault(
    logins=[Login(user="ann", password="hunter2")],
    by_name={"a": "token-a", "b": None},
    pair=(1, b"\xffkey"),
    born=date(1990, 1, 2),
    either="either-one",
    hidden="skipped",
)


def test_secrets_reach_the_handler_intact_and_are_masked_for_display():
    codec = Codec(Vault, "step")
    outer = VAULT.model_copy(update={"inner": VAULT})
    data = codec.encode(outer)
    assert codec.has_secrets
    assert not Codec(str, "step").has_secrets
    assert codec.decode(data) == outer
    assert encode_by_schema(codec.schema(), outer, "step") == data
    shown = {
        "logins": [{"user": "ann", "password": MASK}],
        "by_name": {"a": MASK, "b": None},
        "pair": [1, MASK],
        **dict.fromkeys(("born", "either", "hidden"), MASK),
        "inner": None,
    }
    assert mask(codec.schema(), data) == {**shown, "inner": shown}
    assert "default-secret" not in str(codec.schema())
    assert set(secrets_in(outer)) >= {"hunter2", "token-a", "1990-01-02", "either-one", "skipped", r"\xffkey"}
    assert "ann" not in secrets_in(outer)


def test_a_secret_inside_an_outcome_is_found():
    assert secrets_in({"tokens": [Outcome(SecretStr("hunter2")), Outcome()]}) == ["hunter2"]


def test_a_secret_model_is_masked_whole():
    codec = Codec(Secret[Login], "step")
    data = codec.encode(Secret(Login(user="ann", password="hunter2")))
    assert codec.decode(data).get_secret_value().password.get_secret_value() == "hunter2"
    assert mask(codec.schema(), data) == MASK


def test_a_secret_under_any_is_refused_and_not_stored_as_its_mask():
    with pytest.raises(InputError, match="token: is of type SecretStr"):
        Codec(dict, "step").encode({"token": SecretStr("hunter2")})


@pytest.mark.parametrize("password", ["q7z", "bad-q7z", ["q7z"]])
def test_a_refusal_never_quotes_the_secret(password):
    codec = Codec(Login, "step")
    with pytest.raises(InputError, match="password") as refusal:
        codec.encode({"user": "ann", "password": password})
    assert "q7z" not in "".join(traceback.format_exception(refusal.value))


def test_a_refusal_by_schema_never_quotes_the_secret():
    with pytest.raises(InputError, match=r"^step: password: does not meet minLength = 6$"):
        encode_by_schema(Codec(Login, "step").schema(), {"user": "a", "password": SecretStr("q7z")}, "step")


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("redis://user:pw@host:6379/0 failed", f"redis://user:{MASK}@host:6379/0 failed"),
        ("rediss://:p@ss@host", f"rediss://:{MASK}@host"),
        ("redis://:a/b#c@host/0", f"redis://:{MASK}@host/0"),
        ("unix:///r.sock?db=0&password=pw&x=1", f"unix:///r.sock?db=0&password={MASK}&x=1"),
        ("host=db PASSWORD='a b' user=c", f"host=db PASSWORD={MASK} user=c"),
        ("http://host:80/users/ann@example.com", "http://host:80/users/ann@example.com"),
        ("a b\n1 'a b\\n1' ?q=a+b%0A1 a b", f"{MASK} '{MASK}' ?q={MASK} {MASK}"),
    ],
)
def test_scrub(text, clean):
    assert scrub(text, ["a b\n1", "a b", ""]) == clean
