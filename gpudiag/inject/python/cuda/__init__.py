"""The fence on CUDA: a pool behind the allocators of frameworks, and a watch on launches."""
