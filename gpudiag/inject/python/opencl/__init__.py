"""The fence for pyopencl: each launch runs on guarded copies of its buffers."""
