"""`gpudiag completion`."""

import json

import click
from click.shell_completion import get_completion_class

from gpudiag.cli import options, terminal


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@options.text_or_json
@click.pass_context
def command(ctx: click.Context, shell: str, format_name: str) -> int:
    """Print the script that completes commands, options and the names of checks.

    \b
    bash, zsh:  eval "$(gpudiag completion bash)"
    fish:       gpudiag completion fish | source
    """
    completion = get_completion_class(shell)
    assert completion is not None
    script = completion(ctx.find_root().command, {}, "gpudiag", "_GPUDIAG_COMPLETE").source()
    text = json.dumps({"script": script}) if format_name == "json" else script
    return terminal.finish(text + "\n")
