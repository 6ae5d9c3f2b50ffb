"""A site's defaults and accepted findings, from gpudiag.toml or [tool.gpudiag]."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import click

from gpudiag.engine.acceptance import Rule
from gpudiag.knowledge import parse_toml
from gpudiag.model.codec import DecodeError, decode
from gpudiag.model.wording import did_you_mean
from gpudiag.report.encoding import to_text

SITE_WIDE = Path("/etc/gpudiag.toml")
MOST_BYTES = 1 << 20
_IGNORED = "gpudiag.no-config"
_EXIT_CODES = re.compile(r"""^[^#\n]*exit[-_]codes\s*=\s*["']?(\w+)""", re.MULTILINE)
# A file that happens to be found must not run code, fault a GPU or switch redaction off, so
# --plugin, --python, --provoke, -o and --no-redact have no key.
# key: the parameter of `gpudiag check`, and its type
KEYS: dict[str, tuple[str, Any]] = {
    "checks": ("patterns", tuple[str, ...]),
    "level": ("level", str),
    "backend": ("backend", str),
    "devices": ("devices", tuple[str, ...]),
    "allow-cpu": ("allow_cpu", bool),
    "expect-gpus": ("expect_gpus", int),
    "max-memory": ("max_memory", str | int),
    "duration": ("duration", float),
    "strict": ("strict", bool),
    "deadline": ("deadline", float),
    "hang-timeout": ("hang_timeout", float),
    "exit-codes": ("exit_codes", str),
}


class BadConfig(click.ClickException):
    exit_code = click.UsageError.exit_code


@dataclass(frozen=True)
class Config:
    path: str | None = None
    defaults: Mapping[str, object] = field(default_factory=dict)  # by key
    rules: tuple[Rule, ...] = ()


def _candidates() -> Iterator[Path]:
    with contextlib.suppress(OSError):  # the working folder may be gone
        for folder in (Path.cwd(), *Path.cwd().parents):
            yield from (folder / "gpudiag.toml", folder / "pyproject.toml")
    yield SITE_WIDE


def _table(path: Path, *, named: bool) -> Any:
    """Return the file's gpudiag table, or None for a pyproject.toml without one."""
    shared = path.name == "pyproject.toml"
    try:
        with path.open("rb") as file:
            text = to_text(file.read(MOST_BYTES + 1))
        if shared and not named and not re.search(r"tool\.gpudiag|^\s*gpudiag\s*[.=]", text, re.M):
            return None
        if len(text) > MOST_BYTES:
            raise BadConfig(f"{path} is larger than the limit of 1 MiB.")
        whole = parse_toml(text)
    except OSError as error:
        if shared and not named:
            return None
        raise BadConfig(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise BadConfig(f"{path} is not valid TOML: {error}.") from error
    tool = whole.get("tool")
    if isinstance(tool, dict) and "gpudiag" in tool:
        return tool["gpudiag"]
    return None if shared else whole


def load(named: str | None) -> Config:
    """Load the first configuration file that is found. Files are not merged."""
    named = named or os.environ.get("GPUDIAG_CONFIG")
    for path in [Path(named)] if named else filter(os.path.isfile, _candidates()):
        if (table := _table(path, named=bool(named))) is not None:
            return _parse(str(path), table)
    if named:
        raise BadConfig(f"{named} has no [tool.gpudiag].")
    return Config()


def exit_codes(named: str | None) -> str | None:
    """Return the configured exit-codes, even from a file that is otherwise invalid."""
    named = named or os.environ.get("GPUDIAG_CONFIG")
    for path in filter(os.path.isfile, [Path(named)] if named else _candidates()):
        with contextlib.suppress(BadConfig):
            if _table(path, named=bool(named)) is None:
                continue
        with contextlib.suppress(OSError), path.open("rb") as file:
            match = _EXIT_CODES.search(to_text(file.read(MOST_BYTES)))
            return match[1] if match else None
    return None


def _check_keys(path: str, table: object, names: list[str], what: str) -> dict[str, object]:
    if not isinstance(table, dict):
        raise BadConfig(f"{path}: {what} must be a table.")
    normalised = {key.replace("_", "-"): value for key, value in table.items()}
    for key in normalised.keys() - names:
        hint = did_you_mean(key, names) or f" There are: {', '.join(names)}."
        raise BadConfig(f"{path}: {what} has no key {key!r}.{hint}")
    return normalised


def _typed(path: str, key: str, kind: Any, value: object) -> Any:
    try:
        return decode(kind, value)
    except DecodeError as error:
        raise BadConfig(f"{path}: {key}{str(error).removeprefix('$')}.") from error


def _parse(path: str, table: object) -> Config:
    settings = _check_keys(path, table, [*KEYS, "accept"], "the configuration")
    entries, rules = settings.pop("accept", []), []
    for entry in entries if isinstance(entries, list) else [entries]:
        keys = _check_keys(path, entry, [each.name for each in fields(Rule)], "an accept entry")
        rules.append(rule := _typed(path, "accept", Rule, keys))
        if not (rule.reason.strip() and (rule.code or rule.fingerprint)):
            raise BadConfig(f"{path}: an accept entry needs a reason, and a code or fingerprint.")
    defaults = {key: _typed(path, key, KEYS[key][1], value) for key, value in settings.items()}
    return Config(path, defaults, tuple(rules))


def ignore(ctx: click.Context, _param: click.Parameter, given: bool) -> None:
    """The callback of --no-config, which runs first if it is given."""
    ctx.meta[_IGNORED] = given


def apply(ctx: click.Context, _param: click.Parameter, named: str | None) -> Config:
    """The callback of --config, which runs before the other options take their defaults."""
    if ctx.resilient_parsing or (ctx.meta.get(_IGNORED) and not named):
        return Config()
    config, parameters = load(named), {each.name: each for each in ctx.command.params}
    ctx.default_map = {}
    for key, value in config.defaults.items():
        if parameter := parameters.get(KEYS[key][0]):
            try:
                parameter.type_cast_value(ctx, value)
            except click.BadParameter as error:
                raise BadConfig(f"{config.path}: {key}: {error.message}") from error
            ctx.default_map[KEYS[key][0]] = value
    return config
