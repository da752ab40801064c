"""The test kit: flows in the test's own process, on virtual time, with any failure forced."""

import importlib

__all__ = ["Call", "Case", "Kit", "Matrix", "check"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from onward.testing.checking import check
    from onward.testing.forcing import Call
    from onward.testing.kit import Kit
    from onward.testing.matrix import Case, Matrix
else:
    _MODULES = {"Call": "forcing", "Case": "matrix", "Kit": "kit", "Matrix": "matrix", "check": "checking"}

    # Every pytest run imports this package for its plugin, so the names load on first use.
    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
