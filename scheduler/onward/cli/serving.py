"""The commands that serve until they are stopped: `worker` and `flower`."""

import os
import sys
from typing import Literal

import click

from onward.cli.loading import Target
from onward.errors import DefinitionError
from onward.runtime.quota import size_in_bytes


def _checked_size(_: click.Context, __: click.Parameter, size: str | None) -> str | None:
    try:
        if size is not None:
            size_in_bytes(size, "it")
    except DefinitionError as error:
        raise click.BadParameter(str(error)) from None
    return size


processes_option = click.option(
    "-c",
    "--concurrency",
    "processes",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many processes run steps. Default: one for each core.",
)
pool_option = click.option(
    "-P",
    "--pool",
    type=click.Choice(["prefork", "async"]),
    default="prefork",
    help="prefork (the default) can kill a step; async holds thousands of waiting steps in a process.",
)
max_steps_option = click.option(
    "--max-steps", type=click.IntRange(min=1), metavar="N", help="Replace a process once it has run N attempts."
)
max_memory_option = click.option(
    "--max-memory",
    callback=_checked_size,
    metavar="SIZE",
    help="Replace a process once it is larger than this, as in 512M or 2G. Its running steps finish first.",
)
log_level_option = click.option(
    "-l",
    "--log-level",
    "--loglevel",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="warning",
    help="The least that is logged. Default: warning.",
)


@click.command()
@processes_option
@click.option("-Q", "--queues", metavar="A,B", help="The queues to serve. Default: all of the app's.")
@pool_option
@max_steps_option
@max_memory_option
@log_level_option
def worker(
    processes: int | None,
    queues: str | None,
    pool: Literal["prefork", "async"],
    max_steps: int | None,
    max_memory: str | None,
    log_level: str,
) -> None:
    """Run a worker. SIGTERM or Ctrl-C lets its running steps finish first."""
    served = None if queues is None else [queue.strip() for queue in queues.split(",")]
    target = Target.given()
    app = target.code()
    os.environ["ONWARD_APP"] = str(target.path)  # the module to begin with, for a process that imports the app again
    code = app.serve(
        queues=served,
        processes=processes,
        pool=pool,
        log_level=log_level.upper(),
        max_steps=max_steps,
        max_memory=max_memory,
    )
    sys.exit(code)


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="Default: 5555.")
@click.option("--address", metavar="HOST", help="Default: loopback. Any other address needs auth.")
@click.argument("flower_options", nargs=-1, type=click.UNPROCESSED)
def flower(port: int | None, address: str | None, flower_options: tuple[str, ...]) -> None:
    """Serve Flower, with pages for runs, dead letters and flows.

    Other options go to Flower, written with an equals sign, as in --url-prefix=jobs. Flower's own FLOWER_
    variables apply too.
    """
    from onward.web import serve

    own = [f"--{name}={value}" for name, value in (("port", port), ("address", address)) if value is not None]
    sys.exit(serve(Target.given().app(), [*own, *flower_options]))
