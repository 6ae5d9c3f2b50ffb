"""What `gpudiag kernel` examines: a launch that flags describe, or one that was captured."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpudiag.kernel.spec import LaunchSpec
from gpudiag.launch import folder
from gpudiag.launch.record import Launch
from gpudiag.replay import parameters
from gpudiag.replay.protocol import Parameter, ParameterKind

Values = Mapping[str, int]  # of the names that are searched


class Described:
    from_flags = True
    no_empty_buffer = "no buffer is =empty"

    def __init__(self, spec: LaunchSpec, seed: int) -> None:
        self._spec, self._code, self._seed = spec, spec.code(), seed
        self.ranges = spec.ranges()
        self.largest: Values = {name: high for name, (_, high) in self.ranges.items()}

    def launch(self, values: Values) -> Launch:
        return self._spec.launch(self._code, values, self._seed)

    def check_arguments(self, declared: Sequence[Parameter]) -> None:
        launch, specs = self.launch(self.largest), self._spec.arguments(self.largest)
        parameters.check_arguments(launch, declared)
        given = (s for s in specs if not launch.is_cuda or s.kind is not ParameterKind.LOCAL)
        for number, (spec, parameter) in enumerate(zip(given, declared, strict=True)):
            if problem := spec.problem_as(parameter):
                raise parameters.does_not_fit(launch, number, parameter, problem)

    def command(self, values: Values, *more: str) -> str:
        return self._spec.command(values, *more)


class Captured:
    from_flags = False
    no_empty_buffer = "a capture does not record which buffers were never written"

    def __init__(self, path: Path) -> None:
        self._path, self._launch = path, folder.load(path)
        self.ranges: dict[str, tuple[int, int]] = {}
        self.largest: Values = {}

    def launch(self, _values: Values) -> Launch:
        return self._launch

    def check_arguments(self, declared: Sequence[Parameter]) -> None:
        parameters.check_arguments(self._launch, declared)

    def command(self, _values: Values, *more: str) -> str:
        return shlex.join(["gpudiag", "kernel", str(self._path), *more])
