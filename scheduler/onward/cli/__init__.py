"""The `onward` command. A command's module is imported only when it is used, so that help is instant."""

import importlib
from typing import Any, cast

import click
from click.shell_completion import CompletionItem

# By section: each command's module and summary.
_SECTIONS = {
    "Serve": {
        "dev": ("dev", "Run a private Redis, a worker and Flower, for development."),
        "worker": ("serving", "Run a worker."),
        "flower": ("serving", "Serve Flower, with Onward's pages."),
    },
    "Runs": {
        "submit": ("submit", "Submit JSON, or a run for each line of JSON Lines."),
        "runs": ("runs", "List, show, cancel, replay, signal and purge runs."),
        "dlq": ("dlq", "List, show, replay and discard dead letters."),
    },
    "Look": {
        "flows": ("overview", "Show each flow's runs, failures and fallbacks."),
        "queues": ("overview", "Show each queue's backlog and workers."),
        "workers": ("overview", "List the live workers."),
        "limits": ("overview", "Show limits and breakers."),
        "graph": ("graph", "Draw flows in Mermaid."),
    },
    "Steer": {
        "policy": ("policy", "Show and change timeouts, retries and queues, live."),
        "pause": ("policy", "Hold a queue, a flow or a step."),
        "resume": ("policy", "Let what was paused go on."),
        "schedules": ("schedules", "List, pause, resume and trigger schedules."),
    },
    "Check": {
        "drill": ("drills", "Force a step's fallback, to see that it still works."),
        "check": ("drills", "Fail each step of a flow in turn, and show what happens."),
        "doctor": ("doctor", "Look for trouble in Redis, the workers and the queues."),
        "health": ("doctor", "Exit with 0 if this machine's worker is well."),
    },
    "Set up": {
        "completion": ("completion", "Print the completion script for bash, zsh or fish."),
    },
}
_COMMANDS = {name: entry for section in _SECTIONS.values() for name, entry in section.items()}


class _Onward(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return cast(click.Command, getattr(importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name][0]}"), cmd_name))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            from onward.flows.names import nearest

            ctx.fail(f"there is no command {args[0]!r}{nearest(args[0], _COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [
            CompletionItem(name, help=entry[1]) for name, entry in _COMMANDS.items() if name.startswith(incomplete)
        ]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        from onward.cli.exits import Exit, Stop, code_of_error
        from onward.errors import OnwardError

        try:
            return super().invoke(ctx)
        except OnwardError as error:
            raise Stop(code_of_error(error), *str(error).split("\n")) from None
        except KeyboardInterrupt:
            raise Stop(Exit.INTERRUPTED, "interrupted") from None
        except click.NoSuchOption as error:
            if error.option_name not in ("-A", "--app", "--name"):
                raise
            ctx.fail(f"{error.option_name} goes before the command: onward {error.option_name} ... COMMAND")


@click.group("onward", cls=_Onward, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("-A", "--app", "path", metavar="MODULE:APP", help="The app's code. Also ONWARD_APP.")
@click.option("--name", metavar="NAME", help="The app's name, where its code is not at hand. Also ONWARD_NAME.")
@click.version_option(package_name="onward", message="onward %(version)s")
def main(path: str | None, name: str | None) -> None:
    """Jobs and workflows on Celery and Redis that treat failure as part of the flow."""
