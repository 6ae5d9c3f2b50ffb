"""A recorded CUDA launch gets its parameters' names from the file that launched it."""

import pytest

from gpudiag.launch.record import Argument, BufferSpec, Launch
from gpudiag.recording.records import LaunchRecord
from gpudiag.run.launches import launch_of

KERNEL = 'extern "C" __global__ void blur(const float *x, int width) {\n x[width];\n}'


@pytest.mark.parametrize(
    "text",
    [
        KERNEL,
        f'"""It\'s a filter."""\nimport cupy\nblur = cupy.RawKernel(r"""{KERNEL}""", "blur")',
        f"SOURCE = '''\n{KERNEL}\n'''",
    ],
)
def test_the_names_come_from_cuda_or_from_a_string_in_python(tmp_path, text):
    (file := tmp_path / "program").write_text(text)
    arguments = Argument("00" * 8, ((0, 0, 0),)), Argument("00" * 4)
    launch = Launch("cuda", "blur", None, arguments=arguments, buffers=(BufferSpec(size=64),))
    named = launch_of(LaunchRecord(launch, ()), (str(file), 1))
    assert [each.name for each in named.arguments] == ["x", "width"]
    assert named.buffers[0].dtype == "float32"
