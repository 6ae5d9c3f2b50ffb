"""Whether the device is ours alone, which decides how much of it a check may take."""

import functools
import time

from gpudiag.backends import nvml
from gpudiag.backends.protocol import Context
from gpudiag.model.device import Device

# What may be in use on a GPU that has no job, without and with a display.
_RESTING_BYTES = {False: 1 << 30, True: 3 << 30}
_RESTING_PERCENT = {False: 0, True: 30}
_OUR_OWN = 2 << 30  # a context or two, with their libraries
_WINDOW_S = 1.1  # NVML's utilisation is of up to the last second, with our own kernels in it


@functools.cache
def _has_calmed_down(device: Device) -> bool:
    """One sample can catch a desktop's redraw, or the driver starting up."""
    for pause in (_WINDOW_S, 0.2, 0.2, 0.2):
        time.sleep(pause)
        percent = nvml.utilisation(device.uuid)
        if percent is None or percent > _RESTING_PERCENT[device.watchdog]:
            return False
    return True


def is_idle(device: Device, context: Context) -> bool | None:
    """None where nothing tells.

    A container may hide another job's processes, and that job may be between two kernels, so the
    memory that it holds counts too.
    """
    if device.busy is None or device.free_bytes is None or device.memory_bytes is None:
        return False if device.busy else None
    holds_little = (
        device.memory_bytes - device.free_bytes <= _RESTING_BYTES[device.watchdog]
        and device.free_bytes - (context.free_memory() or 0) <= _OUR_OWN
    )
    return (
        (holds_little or nvml.is_numa_node(device.uuid))
        and nvml.process_count(device.uuid) <= 1
        and (not device.busy or _has_calmed_down(device))
    )
