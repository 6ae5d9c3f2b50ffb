from gpudiag.run import logs
from gpudiag.run.settings import DRIVER_LOG

NO_CONTEXT = "No CUDA context is current to the calling thread"


def test_the_drivers_log_leaves_out_what_every_program_logs_as_it_starts(tmp_path):
    starting = [NO_CONTEXT, "Returning 201 (CUDA_ERROR_INVALID_CONTEXT) from cuCtxGetDevice_v2"]
    error = [NO_CONTEXT, "Returning 201 (CUDA_ERROR_INVALID_CONTEXT) from cuMemAlloc_v2"]

    def shown(lines):
        stamped = (f"[10:33:48.358][1399][CUDA][E] {line}\n" for line in lines)
        (tmp_path / DRIVER_LOG).write_text("".join(stamped))
        return logs.driver_log(tmp_path).splitlines()

    assert shown(starting * 3) == []
    assert shown(starting + error + starting) == error
