"""Where the examples keep their files: under ONWARD_EXAMPLE_DIR, else in the system's temporary folder."""

import os
import tempfile
from pathlib import Path

FOLDER_VARIABLE = "ONWARD_EXAMPLE_DIR"
SAMPLE = Path(__file__).parent / "data" / "sample.csv"


def folder(name: str) -> Path:
    """One of the examples' folders, made if it is missing."""
    root = Path(os.environ.get(FOLDER_VARIABLE) or Path(tempfile.gettempdir(), f"onward-examples-{os.getuid()}"))
    (root / name).mkdir(parents=True, exist_ok=True)
    return root / name
