"""The entry points of the backends. A vendor's package is imported only when it is needed."""

from gpudiag.backends import breadcrumbs
from gpudiag.backends.errors import Blocked
from gpudiag.backends.listing import Listing
from gpudiag.backends.protocol import Context, PeerCopy
from gpudiag.model.device import Backend, Device


def list_devices(backend: Backend) -> Listing:
    if backend is Backend.CUDA:
        from gpudiag.backends.cuda import devices as cuda_devices

        return cuda_devices.list_devices()
    from gpudiag.backends.opencl import listing

    return listing.list_devices()


def open_context(device: Device, *, fresh: bool) -> Context:
    """Open a context. On CUDA it is a new one if `fresh`, and otherwise the primary context."""
    breadcrumbs.calling("")
    if device.backend is Backend.CUDA:
        from gpudiag.backends.cuda.context import CudaContext

        return CudaContext(device.index, fresh=fresh)
    try:
        from gpudiag.backends.opencl.context import OpenclContext
    except ImportError as error:
        raise Blocked(f"pyopencl cannot be imported ({error}); reinstall gpudiag") from error
    return OpenclContext(device)


def open_peer_copy(first: Device, second: Device, nbytes: int) -> PeerCopy:
    """Set up copies between two devices of one platform. Nothing is freed before exit."""
    breadcrumbs.calling("")
    if first.backend is Backend.CUDA:
        from gpudiag.backends.cuda.peer_copy import CudaPeerCopy

        return CudaPeerCopy(first.index, second.index, nbytes)
    from gpudiag.backends.opencl.peer_copy import OpenclPeerCopy

    return OpenclPeerCopy(first, second, nbytes)
