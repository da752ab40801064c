"""Context variables: every attempt starts with those that the app's import and its start hooks have set."""

import contextvars
import decimal


def adopt(context: contextvars.Context) -> None:
    """Set here what is set in another context."""
    for variable, value in context.items():
        variable.set(value)


def own_decimal_context() -> None:
    """`decimal.getcontext()` is changed in place, so a copy of the variables would still share it."""
    decimal.setcontext(decimal.getcontext().copy())
