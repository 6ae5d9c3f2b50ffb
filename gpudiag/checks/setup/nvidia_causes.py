"""Why CUDA shows no GPU. Causes are tried from the lowest layer up, and the first one wins."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpudiag.backends.listing import Listing
from gpudiag.host.nvidia_module import CONTROL, UVM, KernelModule
from gpudiag.host.pci import Card
from gpudiag.model.result import Blame, Finding

# These findings are not faults if no GPU was wanted.
MAY_BE_MEANT = ("container-without-gpu", "wsl-without-gpu")
_INSTALL = "Install NVIDIA's driver from your distribution's packages, and reboot."


@dataclass(frozen=True)
class NvidiaStack:
    cards: tuple[Card, ...]
    module: KernelModule
    kernel: str
    secure_boot: bool
    container: str | None
    wsl: int | None
    wsl_driver: bool
    libcuda: str | None  # where the loader finds it
    libcuda_file: str | None  # the same path with symbolic links resolved
    libcuda_version: str | None
    nvml_version: str | None
    nvswitch: bool
    fabric_manager: bool
    cuda: Listing


def _setup(code: str, message: str, action: str) -> Finding:
    return Finding(code, Blame.SETUP, message, action)


def _at(cards: list[Card]) -> str:
    return f"the NVIDIA GPU{'s' if cards[1:] else ''} at {', '.join(c.address for c in cards)}"


def first_cause(stack: NvidiaStack) -> Finding | None:
    return next(_causes(stack), None)


def _causes(stack: NvidiaStack) -> Iterator[Finding]:
    yield from _stub(stack)
    if stack.wsl:
        yield from _wsl(stack)
    elif stack.cards or stack.module.version:
        yield from _container(stack)
        yield from _fallen(stack)
        yield from _kernel_module(stack)
        yield from _user_libraries(stack)
        yield from _device_nodes(stack)
    yield from _fabric(stack)


def lost_cards(stack: NvidiaStack) -> Iterator[Finding]:
    """Find lost cards although CUDA works. Not in a container, which sees others' GPUs too."""
    if not stack.container:
        yield from _fallen(stack)


def warnings(stack: NvidiaStack) -> Iterator[Finding]:
    """Find lesser problems although CUDA works. libcuda may differ: forward compatibility."""
    yield from _stub(stack)
    if not stack.container:
        yield from _unbound(stack)
    if stack.nvml_version and stack.module.version not in (None, stack.nvml_version):
        yield _mismatch("libnvidia-ml, which nvidia-smi uses,", stack.nvml_version, stack)


def _stub(stack: NvidiaStack) -> Iterator[Finding]:
    if stack.libcuda and ("/stubs/" in (stack.libcuda_file or "") or stack.cuda.error == "stub"):
        yield _setup(
            "stub-libcuda",
            f"The first libcuda on the library path is the toolkit's stub: {stack.libcuda}. "
            "It is for linking against, and runs nothing.",
            "Take its folder off LD_LIBRARY_PATH, or out of /etc/ld.so.conf.d and run ldconfig.",
        )


def _wsl(stack: NvidiaStack) -> Iterator[Finding]:
    if stack.wsl == 1:
        action = "Convert the distribution: wsl --set-version NAME 2."
        yield _setup("wsl-without-gpu", "This is WSL 1, which cannot reach a GPU.", action)
    elif not stack.wsl_driver and stack.container:
        if not stack.libcuda:
            yield _no_gpu_given(stack, "libcuda")
    elif not stack.wsl_driver:
        yield _setup(
            "wsl-without-gpu",
            "WSL has no NVIDIA GPU: /dev/dxg or /usr/lib/wsl/lib/libcuda.so.1 is missing.",
            "Install NVIDIA's driver in Windows, not in Linux, and run `wsl --shutdown`.",
        )
    elif not (stack.libcuda_file or "").startswith("/usr/lib/wsl/"):
        yield _setup(
            "wsl-wrong-libcuda",
            f"Under WSL libcuda must be Windows's, but the loader finds {stack.libcuda or 'none'}.",
            "Remove any Linux NVIDIA driver, and put /usr/lib/wsl/lib first on LD_LIBRARY_PATH.",
        )


def _no_gpu_given(stack: NvidiaStack, missing: str) -> Finding:
    return _setup(
        "container-without-gpu",
        f"This {stack.container} container was started without a GPU: it has no {missing}.",
        "Start it with --gpus all (Docker), --device nvidia.com/gpu=all (Podman), --nv "
        "(Apptainer) or a limit of nvidia.com/gpu (Kubernetes).",
    )


def _container(stack: NvidiaStack) -> Iterator[Finding]:
    control = stack.module.closed.get(CONTROL)
    if not (stack.container and stack.module.version):
        return
    if control == "ENOENT" or not stack.module.gpu_nodes:
        yield _no_gpu_given(stack, CONTROL if control else "/dev/nvidiaN")
    elif control == "EPERM":
        yield _setup(
            "container-lost-gpu",
            f"This container has lost its GPU: its cgroup now forbids {CONTROL} (EPERM). "
            "That happens when the host's systemd reloads, or the container is updated.",
            "Restart the container. To prevent it, give it the GPU through CDI, or name the "
            "/dev/nvidia* nodes with --device.",
        )
    elif not stack.libcuda:
        yield _setup(
            "no-libcuda",
            "This container has the GPU's device nodes, but no libcuda.so.1.",
            "Start it through the NVIDIA Container Toolkit, with `compute` in "
            "NVIDIA_DRIVER_CAPABILITIES.",
        )


def _fallen(stack: NvidiaStack) -> Iterator[Finding]:
    if silent := [card for card in stack.cards if not card.answers]:
        yield Finding(
            "fallen-off-the-bus",
            Blame.HARDWARE,
            f"There is no answer from {_at(silent)}: the PCI configuration reads as all ones.",
            "Look for Xid 79 in the kernel log (dmesg). Power the machine off and on; if it "
            "happens again, check the card's power and seating.",
        )


def _unbound(stack: NvidiaStack) -> Iterator[Finding]:
    if open_source := [c for c in stack.cards if (c.driver or "").startswith(("nouv", "Nova"))]:
        driver = open_source[0].driver
        yield _setup(
            "nouveau-bound",
            f"The {driver} driver, which has no CUDA, holds {_at(open_source)}.",
            f"Install NVIDIA's driver, put `blacklist {driver}` in a file under /etc/modprobe.d, "
            "rebuild the initramfs, and reboot.",
        )
    elif stack.module.version and (unbound := [card for card in stack.cards if not card.driver]):
        yield _setup(
            "driver-not-bound",
            f"Driver {stack.module.version} is loaded, but did not take {_at(unbound)}.",
            "Lines with NVRM in the kernel log (dmesg) say why. An old card needs an older "
            "driver, or the proprietary module in place of the open one.",
        )


def _kernel_module(stack: NvidiaStack) -> Iterator[Finding]:
    yield from _unbound(stack)
    if stack.module.version or any(card.driver == "nvidia" for card in stack.cards):
        return
    gpus, built_for = _at(list(stack.cards)), stack.module.built_for
    if stack.kernel in built_for and stack.secure_boot:
        yield _setup(
            "secure-boot",
            "Secure Boot is on, and the nvidia module is installed but not loaded. "
            "The kernel refuses a module whose signing key is not enrolled.",
            "`modprobe nvidia` then says that the key was rejected. Enrol it (mokutil --import), "
            "or install your distribution's signed module.",
        )
    elif stack.kernel in built_for:
        message = f"The nvidia module for {gpus} is installed, but not loaded."
        action = "Run `modprobe nvidia` as root, and read the kernel log (dmesg) if it fails."
        yield _setup("module-not-loaded", message, action)
    elif built_for:
        yield _setup(
            "module-for-another-kernel",
            f"The nvidia module was built for kernel {built_for[-1]}; {stack.kernel} is running.",
            "Install this kernel's headers, and run `dkms autoinstall`; or boot the other kernel.",
        )
    else:
        where = " That is on the host, not in the container." if stack.container else ""
        yield _setup("no-driver", f"There is no driver for {gpus}.", _INSTALL + where)


def _mismatch(library: str, version: str, stack: NvidiaStack) -> Finding:
    return _setup(
        "driver-mismatch",
        f"The kernel module is version {stack.module.version}, but {library} is version {version}.",
        "Reboot if the driver was just upgraded. Otherwise remove the stray library, which is "
        "often in a cuda/compat folder.",
    )


def _user_libraries(stack: NvidiaStack) -> Iterator[Finding]:
    if not stack.libcuda:
        message = "The kernel module is loaded, but libcuda.so.1 is not on the library path."
        action = "Install the driver's compute libraries in the module's version; run ldconfig."
        yield _setup("no-libcuda", message, action)
    # A compat libcuda that got as far as looking for GPUs is compatible with the module.
    version = None if stack.cuda.error == "no-device" else stack.libcuda_version
    if stack.libcuda and version and stack.module.version not in (None, version):
        yield _mismatch(stack.libcuda, version, stack)


def _device_nodes(stack: NvidiaStack) -> Iterator[Finding]:
    closed = stack.module.closed
    for node, why in closed.items():
        if why in ("EACCES", "EPERM"):
            action = "Join the group that owns it, or ask the scheduler for a GPU."
            yield _setup("device-node-denied", f"{node} cannot be opened ({why}).", action)
    if CONTROL in closed or not stack.module.gpu_nodes:
        node = CONTROL if CONTROL in closed else "/dev/nvidia0"
        message = f"{node} is missing, or leads nowhere."
        action = "Run nvidia-smi once as root, or start nvidia-persistenced: both create it."
        yield _setup("no-device-node", message, action)
    # The driver loads it on demand, and only after it has found a GPU to use.
    if UVM in closed and stack.cuda.error not in (None, "no-device"):
        lacking = UVM if stack.module.uvm_loaded else "the nvidia_uvm module"
        action = "Run `nvidia-modprobe -u -c 0` as root; for a container, on the host beforehand."
        yield _setup("no-uvm", f"CUDA needs {lacking}, which is missing.", action)


def _fabric(stack: NvidiaStack) -> Iterator[Finding]:
    if stack.cuda.error == "CUDA_ERROR_SYSTEM_NOT_READY":
        machine = "This machine has NVSwitches, and " if stack.nvswitch else ""
        state = "is running, but not ready" if stack.fabric_manager else "is not seen running"
        yield _setup(
            "fabric-manager",
            f"{machine}Fabric Manager {state}: cuInit gave error 802.",
            "On the host, start nvidia-fabricmanager, in exactly the driver's version. "
            "Its log is /var/log/fabricmanager.log.",
        )
