"""Checked inputs that wait to be submitted: in memory while they are few, else in a temporary file."""

import tempfile
from array import array
from collections.abc import Iterable

from onward.errors import ConfigError

BYTES_IN_MEMORY = 16 << 20


class Spool:
    """Inputs and their keys, by position."""

    def __init__(self) -> None:
        self.keys: list[str | None] = []
        self._offsets = array("q", [0])
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY)  # noqa: SIM115  # see `close`

    def fill(self, inputs: Iterable[tuple[bytes, str | None]]) -> None:
        """Take all of the inputs, before any is read."""
        for data, key in inputs:
            try:
                self._offsets.append(self._offsets[-1] + self._file.write(data))
            except OSError as error:
                raise ConfigError(
                    f"the inputs do not fit in {tempfile.gettempdir()} ({error.strerror}); "
                    "set TMPDIR to a folder with room; nothing was submitted"
                ) from None
            self.keys.append(key)

    def size(self, position: int) -> int:
        """The bytes of one input."""
        return self._offsets[position + 1] - self._offsets[position]

    def __getitem__(self, position: int) -> tuple[bytes, str | None]:
        self._file.seek(self._offsets[position])
        return self._file.read(self.size(position)), self.keys[position]

    def close(self) -> None:
        """Remove the file."""
        self._file.close()
