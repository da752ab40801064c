"""A supervisor's rounds and a conflict, on the example flow."""

import re

from tests.support.cluster import Cluster
from tests.support.journal import until
from workers.app import app


def test_an_operator_reads_the_rounds_and_rules_on_a_conflict(bare, tmp_path, monkeypatch):
    with Cluster(app, "workers.app:app", tmp_path, env={"ONWARD_EXAMPLE_DIR": str(tmp_path)}) as cluster:
        cluster.start_worker()
        monkeypatch.setenv("ONWARD_REDIS_URL", cluster.url)
        monkeypatch.setenv("ONWARD_NAME", app.name)
        run = bare("submit", "research", '{"topic": "kettles"}').out.strip()
        until(lambda: app.run(run).report().conflicts)
        assert re.search(
            r"Conflict +price of Aurora \(\w+, open\): .*maker/kettles says", bare("runs", "show", run).out
        )
        assert "specialist (COMPLETED)" in bare("runs", "show", run, "follow_up").out
        assert bare("runs", "show", run, "follow_up", "--json").json["rounds"][-1]["stopped"]
        bare("runs", "signal", run, "conflict:price of Aurora", '"maker/kettles"')
        assert "Conflict" not in bare("runs", "show", run, "--watch").out
