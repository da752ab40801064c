"""What `scripts/demo` runs."""

import re
import subprocess
import sys

from tests.support.cluster import ROOT


def test_the_demo_tells_each_story_and_exits_cleanly():
    done = subprocess.run([sys.executable, "-m", "workers.demo"], cwd=ROOT, capture_output=True, text=True, timeout=170)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(r"=> (\w+)", done.stdout) == ["COMPLETED_WITH_COMPENSATION", "FAILED", "COMPLETED"]
    assert re.search(r"retrieve +SUCCESS +run +FileNotFoundError", done.stdout)
    assert re.search(r"run +PARTIAL +COMPLETED_WITH_DEGRADATION +COMPLETED_WITH_COMPENSATION", done.stdout)
    assert re.search(r"main path( +\d+\.\d\d s){3}", done.stdout)
