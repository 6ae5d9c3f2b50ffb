"""The names that other people's programs rely on, read from the installed package."""

import inspect
import json

import click
import yaml

from gpudiag import plugin
from gpudiag.cli import config
from gpudiag.cli.group import gpudiag


def _options(command, path):
    yield path
    for option in command.params:
        if isinstance(option, click.Option):
            for flag in (*option.opts, *option.secondary_opts):
                yield f"{path} {flag}" + ("" if option.is_flag else " VALUE")
                yield from (f"{path} {flag}={c}" for c in getattr(option.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _options(command.get_command(context, name), f"{path} {name}")


def _keys(schema, path):
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key == "enum":
            yield from (f"{path}={each}" for each in value)
        elif key in ("properties", "$defs"):
            for name, inner in value.items():
                yield f"{path}.{name}"
                yield from _keys(inner, f"{path}.{name}")
        else:
            yield from _keys(value, path)


def _plugin_api():
    for name in plugin.__all__:
        yield name
        if inspect.isfunction(member := getattr(plugin, name)):
            yield from (f"{name}({each})" for each in inspect.signature(member).parameters)


def describe(root):
    action = yaml.safe_load((root / "action.yml").read_text())
    schema = json.loads((root / "gpudiag/report/report.schema.json").read_text())
    return {
        "command line": list(_options(gpudiag, "gpudiag")),
        "configuration keys": list(config.KEYS),
        "action": [f"{side}.{name}" for side in ("inputs", "outputs") for name in action[side]],
        "report keys": list(_keys(schema, "report")),
        "plugin API": list(_plugin_api()),
    }
