"""python -m chaos --seed S --runs N --faults F [--pool prefork|async|both] [--sentinel]"""

import random
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import click

from benchmarks.harness import table
from chaos.audit import Audit, count_runs, wait_until_settled
from chaos.failovers import GroupCluster, GroupSaboteur
from chaos.faults import Saboteur
from chaos.flows import app
from chaos.workload import Workload
from onward import RunStatus
from tests.support.cluster import Cluster

POOLS = {"prefork": ["prefork"] * 3, "async": ["async"] * 3, "both": ["prefork", "async", "prefork", "async"]}
TARGET = "chaos.flows:app"
BREACHES_SHOWN = 3
BACKLOG_PATIENCE = 1.0


@click.command()
@click.option("--seed", default=1, help="Decides the runs and the order of the faults, though not their timing.")
@click.option("--runs", default=2000, type=click.IntRange(1))
@click.option("--faults", type=click.IntRange(0), help="The default is one of each kind.")
@click.option("--pool", default="both", type=click.Choice(list(POOLS)))
@click.option("--sentinel", is_flag=True, help="Use a Sentinel group, and fail it over too.")
def main(seed: int, runs: int, faults: int | None, pool: str, sentinel: bool) -> None:
    """Run flows on a private Redis while breaking things, then audit them. Exits with 1 if a promise was broken."""
    folder = Path(tempfile.mkdtemp(prefix="onward-chaos-"))
    with GroupCluster(TARGET, folder) if sentinel else Cluster(app, TARGET, folder, durable=True) as cluster:
        workload = Workload(runs, random.Random(seed))
        saboteur = (GroupSaboteur if sentinel else Saboteur)(cluster, POOLS[pool], random.Random(seed))
        faults = len(saboteur.deck) if faults is None else faults
        began = time.monotonic()
        _storm(cluster, workload, saboteur, runs, faults)
        wait_until_settled(cluster, workload.accepted)
        seconds = time.monotonic() - began
        saboteur.check_release()

        audit = Audit(saboteur.frozen, figures=saboteur.touched, has_failovers=sentinel)
        dead = [f"{worker.log_path.name} exited" for worker in saboteur.workers if worker.process.poll() is not None]
        if saboteur.complaints or dead:
            audit.breaches["workers live, and stop when told"] = saboteur.complaints + dead
        audit.check_runs(cluster, workload.accepted)
        if not audit.breaches:  # else the server's data is evidence
            audit.check_keys(cluster)
        audit.check_logs(cluster)

    click.echo(f"seed {seed}: {runs:,} runs and {faults} faults on {pool} in {seconds:.0f} s")
    for title, counts in (("fault", saboteur.done), ("status", audit.statuses), ("audit", audit.figures)):
        click.echo("\n" + table([title, "count"], [[name, f"{count:,}"] for name, count in sorted(counts.items())]))
    for promise, breaches in audit.breaches.items():
        click.echo("\n  ".join([f"\nBROKEN {len(breaches):,} times: {promise}", *breaches[:BREACHES_SHOWN]]))
    if audit.breaches:
        sys.exit(f"\nThe audit failed. The logs, the records and the server's data are in {folder}")
    shutil.rmtree(folder)
    click.echo("\nThe audit passed.")


def _storm(cluster: Cluster, workload: Workload, saboteur: Saboteur, runs: int, faults: int) -> None:
    """A wave of runs before each fault, and one after the last."""
    wave = runs / (faults + 1)
    for number in range(1, faults + 1):
        saboteur.strike(partial(workload.submit_until, round(number * wave)))
        # Let the workers get on, so that the faults meet runs at every stage and not one long queue.
        give_up = time.monotonic() + BACKLOG_PATIENCE
        while count_runs(cluster, [RunStatus.PENDING]) > wave and time.monotonic() < give_up:
            time.sleep(0.05)
    workload.submit_until(runs)
    workload.decide()
    saboteur.wait_until_mended()


if __name__ == "__main__":
    main()
