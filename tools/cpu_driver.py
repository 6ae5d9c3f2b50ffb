"""Make sure that this Python environment has a PoCL that compiles for this processor.

PyPI's PoCL 3.0 has LLVM 14, which does not know later processors such as AMD's Zen 5, and then
compiles nothing. In that case the environment's own ICD file is pointed at the system's PoCL, or
at one from conda-forge. Nothing outside the environment changes.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

TRIAL = """
import pyopencl as cl
cl.Program(cl.Context(cl.get_platforms()[0].get_devices()), "kernel void k() {}").build()
"""


def compiles(library: str) -> bool:
    environ = {**os.environ, "OCL_ICD_VENDORS": library, "POCL_KERNEL_CACHE": "0"}
    trial = subprocess.run([sys.executable, "-c", TRIAL], env=environ, capture_output=True)
    return trial.returncode == 0


def another_pocl() -> str:
    if compiles("libpocl.so.2"):
        return "libpocl.so.2"
    if shutil.which("micromamba"):
        prefix = Path(sys.prefix, "pocl")
        command = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*command, "pocl-cpu"], check=False)
        if compiles(library := str(prefix / "lib/libpocl.so.2")):
            return library
    sys.exit(
        "PyPI's PoCL cannot compile for this processor. Install the system's PoCL (Debian: "
        "apt install pocl-opencl-icd) or micromamba, and run make again."
    )


def main() -> None:
    spec = importlib.util.find_spec("pyopencl")
    assert spec and spec.origin
    folder = Path(spec.origin).parent / ".libs"
    if not any(compiles(str(library)) for library in folder.glob("libpocl*")):
        library = another_pocl()
        folder.mkdir(exist_ok=True)
        (folder / "pocl.icd").write_text(f"{library}\n")


if __name__ == "__main__":
    main()
