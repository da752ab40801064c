"""A short chaos run, with every kind of fault."""

import subprocess
import sys

from chaos.faults import DECK
from tests.support.cluster import ROOT


def test_the_audit_of_a_short_chaos_run_passes():
    command = [sys.executable, "-m", "chaos", "--seed", "1", "--runs", "2000"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"2,000 runs and {len(DECK)} faults" in done.stdout
