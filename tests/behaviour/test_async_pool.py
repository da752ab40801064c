"""What only the async pool does."""

import asyncio
import os

from onward import App
from tests.support.cluster import Cluster

app = App("crowd")
CROWD = 3000
everybody = asyncio.Barrier(CROWD)


@app.job()
async def meet(number: int) -> int:
    await everybody.wait()
    return os.getpid()


def test_one_process_holds_thousands_of_waiting_steps_of_different_runs(tmp_path):
    with Cluster(app, f"{__name__}:app", tmp_path, pool="async") as cluster:
        worker = cluster.start_worker(1)
        assert {run.wait(60).value for run in meet.submit_many(range(CROWD))} == set(worker.children())
