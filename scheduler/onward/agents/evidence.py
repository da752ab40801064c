"""One observation about one claim."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, JsonValue

_Name = Annotated[str, Field(min_length=1)]


def _in_utc(moment: datetime) -> datetime:
    # Times in one named zone compare by the wall clock, which repeats an hour every autumn.
    return moment.astimezone(UTC)


class Evidence(BaseModel):
    """What `source` said about `claim` at `observed_at`, as found in the artifact `artifact_id`.

    `claim_type` selects the rule; without it, the claim is its own type. `version` is the version of the
    source's data. `confidence` is a state such as "verified", carried for the reader: it decides nothing.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    artifact_id: _Name
    claim: _Name
    value: JsonValue
    source: _Name
    observed_at: Annotated[AwareDatetime, AfterValidator(_in_utc)]
    claim_type: _Name | None = None
    version: int | _Name | None = None
    confidence: _Name | None = None
