"""The `onward` command."""

import importlib
import os
import sys

import click


@click.group()
@click.option("-A", "--app", envvar="ONWARD_APP", required=True)
@click.pass_context
def main(context: click.Context, app: str) -> None:
    """Jobs and workflows on Celery and Redis."""
    sys.path.insert(0, os.getcwd())
    module, _, name = app.partition(":")
    context.obj = getattr(importlib.import_module(module), name or "app")


@main.command()
@click.option("-c", "processes", type=int)
@click.option("-Q", "queues")
@click.option("-P", "pool", type=click.Choice(["prefork", "async"]), default="prefork")
@click.pass_context
def worker(context: click.Context, processes: int | None, queues: str | None, pool: str) -> None:
    """Run a worker."""
    sys.exit(context.obj.serve(queues=queues.split(",") if queues else None, processes=processes, pool=pool))
