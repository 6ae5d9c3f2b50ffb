"""Give PoCL one cache for the whole test run, as compiling takes a third of the tests' time.

Only the C environment changes. gpudiag's own processes get the cache in place of the private one
that they ask for, so one that does not ask still writes to its home, where the tests look.
"""

import os
import sys

if shared := os.environ.get("ONE_POCL_CACHE"):
    putenv = os.putenv
    os.putenv = lambda name, value: putenv(name, shared if name == b"POCL_CACHE_DIR" else value)
    if "gpudiag" not in " ".join(sys.orig_argv[1:3]):
        putenv("POCL_CACHE_DIR", shared)
