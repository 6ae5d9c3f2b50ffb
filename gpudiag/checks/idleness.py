"""Whether no other job is using the device, which decides how much of it a check may take."""

import functools
import time

from gpudiag.backends import nvml
from gpudiag.backends.protocol import Context
from gpudiag.model.device import Device

# Usage that still counts as idle, without and with a display.
_IDLE_BYTES = {False: 1 << 30, True: 3 << 30}
_IDLE_PERCENT = {False: 0, True: 30}
_OUR_OWN_BYTES = 2 << 30  # a context or two, with their libraries
_WINDOW_S = 1.1  # NVML's utilisation covers up to the last second, our kernels included


@functools.cache
def _stays_idle(device: Device) -> bool:
    """Sample utilisation again: the first sample may have caught a redraw or driver start-up."""
    for pause in (_WINDOW_S, 0.2, 0.2, 0.2):
        time.sleep(pause)
        percent = nvml.utilisation(device.uuid)
        if percent is None or percent > _IDLE_PERCENT[device.watchdog]:
            return False
    return True


def is_idle(device: Device, context: Context) -> bool | None:
    """Whether the device is idle; None if that cannot be determined.

    A container may hide another job's processes, and that job may be between two kernels, so the
    memory that it holds counts too.
    """
    if device.busy is None or device.free_bytes is None or device.memory_bytes is None:
        return False if device.busy else None
    holds_little = (
        device.memory_bytes - device.free_bytes <= _IDLE_BYTES[device.watchdog]
        and device.free_bytes - (context.free_memory() or 0) <= _OUR_OWN_BYTES
    )
    return (
        (holds_little or nvml.is_numa_node(device.uuid))
        and nvml.process_count(device.uuid) <= 1
        and (not device.busy or _stays_idle(device))
    )
