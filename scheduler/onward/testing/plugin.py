"""The pytest plugin. It imports the rest of Onward only when a test asks for its fixture."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from onward.testing.kit import Kit


@pytest.fixture
def onward_kit() -> "Iterator[Callable[..., Kit]]":
    """`onward_kit(app)` runs the app's flows in this process, on virtual time, until the test ends."""
    from onward.testing.kit import Kit

    with ExitStack() as kits:

        def enter(*args: Any, **options: Any) -> Kit:
            return kits.enter_context(Kit(*args, **options))

        yield enter
