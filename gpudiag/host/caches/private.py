"""Keeping the drivers of this process away from the user's caches."""

import os
from pathlib import Path

_FOLDERS = {
    "CUDA_CACHE_PATH": "cuda",
    "POCL_CACHE_DIR": "pocl",
    "NEO_CACHE_DIR": "neo",
    "MESA_SHADER_CACHE_DIR": "mesa",
    "AMD_COMGR_CACHE_DIR": "comgr",
    "XDG_CACHE_HOME": "other",
}


def redirect(root: Path) -> None:
    """Point every driver's cache into `root`. Call this before any driver is loaded."""
    for variable, name in _FOLDERS.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        os.environ[variable] = str(root / name)
