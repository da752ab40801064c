"""Onward: jobs and workflows on Celery and Redis that treat failure as part of the flow."""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from onward.api import *  # noqa: F403
else:
    # The names load on first use, so that the command line starts without pydantic and redis.
    def __getattr__(name):
        api = importlib.import_module("onward.api") if name == "__all__" or name[0] != "_" else None
        if api is None or name not in {"__all__", *api.__all__}:
            raise AttributeError(f"module 'onward' has no attribute {name!r}")
        return getattr(api, name)

    def __dir__():
        return __getattr__("__all__")
