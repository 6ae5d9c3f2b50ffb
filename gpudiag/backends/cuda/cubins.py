"""gpudiag's own cache of compiled kernels, which saves loading NVRTC on every run."""

import contextlib
import functools
import hashlib
import os
from pathlib import Path

from gpudiag import kernels
from gpudiag.backends.cuda import api, nvrtc
from gpudiag.host.files import write_atomically

_DIGEST = hashlib.sha256().digest_size


@functools.cache
def cached(source: kernels.Source, architecture: int) -> bytes:
    """Compile, or read the cache. Entries have a checksum, so no damaged one reaches the GPU."""
    folder = os.environ.get("GPUDIAG_CACHE_DIR")
    if not folder:
        return nvrtc.compile_for(source, architecture)
    key = f"{architecture} {api.driver_version()} {nvrtc.text_of(source)}".encode()
    path = Path(folder, hashlib.sha256(key).hexdigest()[:32] + ".image")
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[_DIGEST:]).digest() == entry[:_DIGEST]:
            return entry[_DIGEST:]
    image = nvrtc.compile_for(source, architecture)
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(image).digest() + image)
    return image
