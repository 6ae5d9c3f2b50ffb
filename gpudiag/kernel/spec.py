"""A launch as the user describes it, on the command line or in TOML, with sizes still open."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpudiag.backends.protocol import Dim3, dim3
from gpudiag.kernel import arguments, arithmetic
from gpudiag.knowledge import parse_toml
from gpudiag.model.device import Backend
from gpudiag.model.wording import did_you_mean
from gpudiag.replay import sources
from gpudiag.replay.case import BadCase, Case, Program, Role
from gpudiag.report.encoding import to_text

USUAL_BLOCK = 256
_SINGLE = {
    "file": "file",
    "name": "name",
    "global": "threads",
    "grid": "grid",
    "local": "block",
    "block": "block",
}
_SEVERAL = {"args": "args", "defines": "defines", "includes": "includes"}


@dataclass(frozen=True)
class LaunchSpec:
    file: str = ""
    name: str = ""
    threads: str = ""
    grid: str = ""
    block: str = ""
    args: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    includes: tuple[str, ...] = ()
    lets: Mapping[str, str] = field(default_factory=dict)
    folder: str = ""  # that @FILE is relative to

    def overridden_by(self, other: "LaunchSpec") -> "LaunchSpec":
        sized = other if other.threads or other.grid else self
        return replace(
            self,
            name=other.name or self.name,
            threads=sized.threads,
            grid=sized.grid,
            block=other.block or self.block,
            args=other.args or self.args,
            folder="" if other.args else self.folder,
            defines=self.defines + other.defines,
            includes=other.includes + self.includes,
            lets={**self.lets, **other.lets},
        )

    def program(self) -> Program:
        if not self.name:
            raise BadCase("Say which kernel, with --name.")
        if bool(self.threads) == bool(self.grid) or (self.grid and not self.block):
            raise BadCase("Give --global, which counts threads; or else --grid and --block.")
        return sources.load(self.file, self.name, self.defines, self.includes)

    def ranges(self) -> dict[str, tuple[int, int]]:
        """The names that are to be searched."""
        found, lowest = {}, dict[str, int]()
        for name, text in self.lets.items():
            low, dots, high = text.partition("..")
            lowest[name] = arithmetic.integer(low, lowest)
            if dots:
                found[name] = lowest[name], arithmetic.integer(high, lowest)
                if found[name][1] < lowest[name]:
                    raise BadCase(f"--let {name}={text} is an empty range.")
        return found

    def case(self, base: Case, chosen: Mapping[str, int]) -> Case:
        """`base` gives the program, the seed and the timeout."""
        names: dict[str, int] = {}
        for name, text in self.lets.items():
            names[name] = chosen[name] if name in chosen else arithmetic.integer(text, names)
        on_cuda = base.program.backend is Backend.CUDA
        extent, axes = _extent(self.threads or self.grid, names, least=0)
        block, block_axes = _extent(self.block, names, least=1) if self.block else (None, 0)
        if block is None and on_cuda:  # one that divides, so that there is no thread too many
            block = dim3(next(n for n in range(USUAL_BLOCK, 0, -1) if extent[0] % n == 0))
        if block and self.grid:
            extent = dim3([blocks * size for blocks, size in zip(extent, block, strict=True)])
        elif block and (on_cuda or arithmetic.mentions_a_name(self.threads)):
            extent = dim3([-(-n // size) * size for n, size in zip(extent, block, strict=True)])
        args = [arguments.parse(spec, names, self.folder) for spec in self.args]
        dynamic = [arg for arg in args if on_cuda and arg.role is Role.LOCAL]
        return replace(
            base,
            threads=extent,
            block=block,
            axes=max(axes, block_axes),
            args=tuple(arg for arg in args if arg not in dynamic),
            shared=sum(arg.nbytes for arg in dynamic),
            lets=dict(chosen),
        )

    def command(self, chosen: Mapping[str, int], *more: str) -> str:
        words = ["gpudiag", "kernel", self.file, "--name", self.name]
        pairs = [("--let", f"{name}={chosen.get(name, text)}") for name, text in self.lets.items()]
        pairs += [("--global", self.threads), ("--grid", self.grid), ("--local", self.block)]
        beside = "=@" + os.path.join(self.folder, "")
        pairs += [
            ("--arg", arg if "=@/" in arg else arg.replace("=@", beside)) for arg in self.args
        ]
        pairs += [
            *(("-D", each) for each in self.defines),
            *(("-I", each) for each in self.includes),
        ]
        return shlex.join([*words, *(word for pair in pairs if pair[1] for word in pair), *more])


def _extent(text: str, names: Mapping[str, int], least: int) -> tuple[Dim3, int]:
    sizes = [arithmetic.integer(part, names) for part in arithmetic.split(text)]
    if not 0 < len(sizes) <= 3 or min(sizes) < least:
        raise BadCase(f"{text!r} must be one to three sizes, each at least {least}; it is {sizes}.")
    return dim3([*sizes, 1, 1][:3]), len(sizes)


def named_values(given: Sequence[str]) -> dict[str, str]:
    lets = {}
    for each in given:
        name, equals, value = (part.strip() for part in each.partition("="))
        if not (equals and name.isidentifier()):
            raise BadCase(f"--let {each!r} must be NAME=VALUE or NAME=LOW..HIGH.")
        lets[name] = value
    return lets


def from_toml(path: str) -> LaunchSpec:
    try:
        table = parse_toml(to_text(sources.read(path)))
    except (ValueError, RecursionError) as error:
        raise BadCase(f"{path} is not valid TOML: {error}.") from error
    lets, folder = table.pop("let", {}), os.path.dirname(path)
    if not isinstance(lets, dict):
        raise BadCase(f"{path}: let must be a table.")
    recipe = LaunchSpec(lets=named_values([f"{k}={v}" for k, v in lets.items()]), folder=folder)
    for key, value in table.items():
        values = tuple(map(str, value if isinstance(value, list) else [value]))
        if key not in (keys := _SINGLE | _SEVERAL):
            hint = did_you_mean(key, keys) or f" There are: {', '.join(keys)}, let."
            raise BadCase(f"{path} has the unknown key {key!r}.{hint}")
        recipe = replace(recipe, **{keys[key]: values if key in _SEVERAL else ",".join(values)})  # type: ignore[arg-type]
    if not recipe.file:
        raise BadCase(f'{path} must name the kernel\'s file, as in file = "scan.cu".')
    includes = tuple(os.path.join(folder, each) for each in recipe.includes)
    return replace(recipe, file=os.path.join(folder, recipe.file), includes=includes)
