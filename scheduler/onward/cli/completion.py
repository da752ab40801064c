"""`onward completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in a shell.

    \b
    In ~/.bashrc:    eval "$(onward completion bash)"
    In ~/.zshrc:     eval "$(onward completion zsh)"
    In config.fish:  onward completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(context.find_root().command, {}, "onward", "_ONWARD_COMPLETE").source())
