"""The file tree of a machine, for GPUDIAG_SYSROOT, and a Python environment with real libraries."""

import shutil
import subprocess
import sys
from pathlib import Path

KERNEL, DRIVER = "6.8.0-50-generic", "580.95.05"


class Machine:
    """Begins as a sound machine with one NVIDIA GPU."""

    def __init__(self, root):
        self.root = root
        self.card("0000:01:00.0", "nvidia")
        self.write("proc/sys/kernel/osrelease", KERNEL)
        self.write(
            "proc/driver/nvidia/version",
            f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {DRIVER}  Tue",
        )
        self.write("sys/module/nvidia_uvm/version", DRIVER)
        for node in ("nvidiactl", "nvidia0", "nvidia-uvm"):
            self.write(f"dev/{node}")

    def write(self, name, content=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode() + b"\n")
        return self

    def remove(self, *patterns):
        for path in [path for pattern in patterns for path in self.root.glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return self

    def card(self, address, driver, vendor="0x10de", kind="0x030200", config=bytes(64)):
        folder = f"sys/bus/pci/devices/{address}"
        self.remove(folder)
        for name, content in {
            "vendor": vendor,
            "class": kind,
            "device": "0x2330",
            "config": config,
        }.items():
            self.write(f"{folder}/{name}", content)
        if driver:
            (self.root / folder / "driver").symlink_to(f"../../drivers/{driver}")
        return self

    def without_module(self, driver=None):
        return self.remove("proc/driver", "sys/module", "dev/*").card("0000:01:00.0", driver)


class Environment:
    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.folder, (self.site,) = folder, folder.glob("lib/python*/site-packages")

    def package(self, name, version, files=None, requires=""):
        record = f"{name.replace('-', '_')}-{version}.dist-info"
        files = files or {}
        listed = "".join(f"{file},,\n" for file in files)
        for file, text in {
            **files,
            f"{record}/RECORD": listed,
            f"{record}/METADATA": requires,
        }.items():
            (self.site / file).parent.mkdir(parents=True, exist_ok=True)
            (self.site / file).write_text(text)

    def torch(self, version, cuda, architectures=(), requires=""):
        flags = ";".join(f"-gencode;arch=compute_{a.split('_')[1]},code={a}" for a in architectures)
        files = {
            "torch/__init__.py": "raise SystemExit('torch must not be imported')",
            "torch/version.py": "__all__ = ['__version__', 'debug', 'cuda', 'hip', 'xpu']\n"
            f"__version__ = {version!r}\ndebug = False\n"
            f"cuda: Optional[str] = {cuda!r}\nhip: Optional[str] = None\n",
            "torch/include/ATen/cuda/CUDAConfig.h": f'#define NVCC_FLAGS_EXTRA "{flags}"\n',
        }
        self.package("torch", version, files, requires)

    def wheel(self, name, version, file):
        self.package(name, version, {file: ""})
        return library(self.site / file, version)


def library(path, content, *link):
    """A real shared library, whose size differs with `content`'s length."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    soname = ".".join(path.name.split(".")[:3])
    source = f"char filler[{4096 * len(content)}] = {{1}};" if "(" not in content else content
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-o", path, "-xc", "-", "-xnone"]
    subprocess.run([*command, "-Wl,--no-as-needed", *link], input=source.encode(), check=True)
    if soname != path.name:
        path.with_name(soname).symlink_to(path.name)
    return path
