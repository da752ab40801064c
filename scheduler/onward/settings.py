"""Settings from the environment and from `.env`."""

import logging
import os
import re
from functools import cache
from pathlib import Path

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, DotEnvSettingsSource, SettingsConfigDict

from onward.errors import ConfigError
from onward.flows.names import nearest

DEV_FOLDER = ".onward"
DEV_URL_FILE = "url"
# The example flows' variables, and those that Kubernetes sets for a service whose name begins with "onward".
_OF_OTHERS = re.compile(r"^ONWARD_EXAMPLE_|_SERVICE_HOST$|_PORT(_|$)")

logger = logging.getLogger("onward")


class Settings(BaseSettings):
    """Each field is the variable `ONWARD_<NAME>`. Times are in seconds."""

    model_config = SettingsConfigDict(
        env_prefix="ONWARD_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
    )

    redis_url: SecretStr | None = None
    app: str | None = None
    name: str | None = None
    policy_file: Path | None = None
    min_replicas: int | None = Field(default=None, ge=0)
    lease: float = Field(default=5, ge=2, le=3600)
    grace: float = Field(default=30, ge=0, le=86400)
    drain: float = Field(default=25, ge=0, allow_inf_nan=False)
    keep_completed: float = Field(default=86400, ge=0, allow_inf_nan=False)
    keep_other: float = Field(default=7 * 86400, ge=0, allow_inf_nan=False)
    keep_keys: float = Field(default=30 * 86400, ge=0, allow_inf_nan=False)
    stranded_after: float = Field(default=3600, gt=0, allow_inf_nan=False)


def read_settings() -> Settings:
    """The settings as they are now. Raises `ConfigError` with the variable's name."""
    try:
        for name in map(str.upper, (*os.environ, *DotEnvSettingsSource(Settings).env_vars)):
            if name.startswith("ONWARD_"):
                _warn_if_unknown(name)
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"ONWARD_{str(first['loc'][0]).upper()}: {first['msg']}") from None
    except UnicodeError:
        raise ConfigError(".env is not UTF-8 text; save it as UTF-8") from None


@cache
def _warn_if_unknown(name: str) -> None:
    """Once, and no error: the variable may be meant for another release that shares the environment."""
    known = [f"ONWARD_{field.upper()}" for field in (*Settings.model_fields, "redis_server")]
    if name not in known and not _OF_OTHERS.search(name):
        logger.warning("%s is no setting of Onward's, and is ignored%s", name, nearest(name, known))


def find_url(settings: Settings) -> str:
    """`ONWARD_REDIS_URL`, else the server of an `onward dev` in this folder or one above it."""
    if settings.redis_url:
        return settings.redis_url.get_secret_value().strip()
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (file := folder / DEV_FOLDER / DEV_URL_FILE).is_file() and file.stat().st_uid == os.getuid():
            return file.read_text().strip()
    raise ConfigError(
        "no Redis is named: set ONWARD_REDIS_URL (as in redis://localhost:6379/0), or start `onward dev` here"
    )
