"""A launch as the user describes it, on the command line or in TOML, with sizes still open."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpudiag.kernel import arguments, arithmetic
from gpudiag.kernel.arguments import ArgumentSpec
from gpudiag.knowledge import parse_toml
from gpudiag.launch.record import POINTER_BYTES, Argument, BadLaunch, BufferSpec, Launch
from gpudiag.model.wording import did_you_mean
from gpudiag.replay import sources, values
from gpudiag.replay.protocol import ParameterKind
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

    def code(self) -> Launch:
        """Read the kernel's file, and return a launch that has no sizes or arguments yet."""
        if not self.name:
            sources.read(self.file)  # a mistyped path is the likelier mistake, so it is told first
            raise BadLaunch("Say which kernel, with --name.")
        if bool(self.threads) == bool(self.grid) or (self.grid and not self.block):
            raise BadLaunch("Give --global, which counts threads; or else --grid and --block.")
        return sources.load(self.file, self.name, self.defines, self.includes)

    def ranges(self) -> dict[str, tuple[int, int]]:
        """Return the lowest and highest value of each name that is to be searched."""
        found, lowest = {}, dict[str, int]()
        for name, text in self.lets.items():
            low, dots, high = text.partition("..")
            lowest[name] = arithmetic.integer(low, lowest)
            if dots:
                found[name] = lowest[name], arithmetic.integer(high, lowest)
                if found[name][1] < lowest[name]:
                    raise BadLaunch(f"--let {name}={text} is an empty range.")
        return found

    def _names(self, chosen: Mapping[str, int]) -> dict[str, int]:
        names: dict[str, int] = {}
        for name, text in self.lets.items():
            names[name] = chosen[name] if name in chosen else arithmetic.integer(text, names)
        return names

    def arguments(self, chosen: Mapping[str, int]) -> list[ArgumentSpec]:
        return [arguments.parse(spec, self._names(chosen), self.folder) for spec in self.args]

    def launch(self, code: Launch, chosen: Mapping[str, int], seed: int) -> Launch:
        """Work out the launch for the `chosen` values of the names that are searched."""
        names = self._names(chosen)
        extent = _extent(self.threads or self.grid, names, least=0)
        block = _extent(self.block, names, least=1) if self.block else ()
        if code.is_cuda and not block:  # one that divides, so that there is no thread too many
            block = (next(n for n in range(USUAL_BLOCK, 0, -1) if extent[0] % n == 0),)
        axes = 3 if code.is_cuda else max(len(extent), len(block))
        extent, block = (*extent, 1, 1)[:axes], (*block, 1, 1)[:axes] if block else ()
        pairs = list(zip(extent, block, strict=False))
        grid = extent if self.grid else tuple(-(-n // size) for n, size in pairs)
        if code.is_cuda:
            code = replace(code, grid=grid, block=block, shared_opt_in=True)
        elif block and (self.grid or arithmetic.mentions_a_name(self.threads)):
            threads = tuple(n * size for n, size in zip(grid, block, strict=True))
            code = replace(code, threads=threads, block=block)
        else:
            code = replace(code, threads=extent, block=block)
        return _with_arguments(code, self.arguments(chosen), seed)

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


def _extent(text: str, names: Mapping[str, int], least: int) -> tuple[int, ...]:
    sizes = [arithmetic.integer(part, names) for part in arithmetic.split(text)]
    if not 0 < len(sizes) <= 3 or min(sizes) < least:
        raise BadLaunch(
            f"{text!r} must be one to three sizes, each at least {least}; it is {sizes}."
        )
    return tuple(sizes)


def _with_arguments(launch: Launch, specs: Sequence[ArgumentSpec], seed: int) -> Launch:
    given, buffers, shared = list[Argument](), list[BufferSpec](), 0
    for spec in specs:
        if spec.kind is ParameterKind.SCALAR:
            given.append(Argument(values.packed(spec.value, spec.dtype).hex()))
        elif spec.kind is ParameterKind.BUFFER:
            fill = spec.fill and replace(spec.fill, seed=(seed, len(given)))
            size = spec.count * spec.itemsize
            given.append(Argument(bytes(POINTER_BYTES).hex(), ((0, len(buffers), 0),)))
            buffers.append(BufferSpec(size, data=spec.file, dtype=spec.dtype, fill=fill))
        elif launch.is_cuda:  # where dynamic shared memory is no parameter
            shared += spec.count
        else:
            given.append(Argument(local=spec.count))
    return replace(launch, arguments=tuple(given), buffers=tuple(buffers), shared=shared)


def named_values(given: Sequence[str]) -> dict[str, str]:
    lets = {}
    for each in given:
        name, equals, value = (part.strip() for part in each.partition("="))
        if not (equals and name.isidentifier()):
            raise BadLaunch(f"--let {each!r} must be NAME=VALUE or NAME=LOW..HIGH.")
        lets[name] = value
    return lets


def from_toml(path: str) -> LaunchSpec:
    try:
        table = parse_toml(to_text(sources.read(path)))
    except (ValueError, RecursionError) as error:
        raise BadLaunch(f"{path} is not valid TOML: {error}.") from error
    lets, folder = table.pop("let", {}), os.path.dirname(path)
    if not isinstance(lets, dict):
        raise BadLaunch(f"{path}: let must be a table.")
    recipe = LaunchSpec(lets=named_values([f"{k}={v}" for k, v in lets.items()]), folder=folder)
    for key, value in table.items():
        values = tuple(map(str, value if isinstance(value, list) else [value]))
        if key not in (keys := _SINGLE | _SEVERAL):
            hint = did_you_mean(key, keys) or f" There are: {', '.join(keys)}, let."
            raise BadLaunch(f"{path} has the unknown key {key!r}.{hint}")
        recipe = replace(recipe, **{keys[key]: values if key in _SEVERAL else ",".join(values)})  # type: ignore[arg-type]
    if not recipe.file:
        raise BadLaunch(f'{path} must name the kernel\'s file, as in file = "scan.cu".')
    includes = tuple(os.path.join(folder, each) for each in recipe.includes)
    return replace(recipe, file=os.path.join(folder, recipe.file), includes=includes)
