"""Guarded buffers and kernel launches, with only the standard library and the vendor's binding.

Workers and the injected agent import these modules, so they suit Python 3.9. A reproducer is
assembled from the definitions that it needs (see replay/assemble.py). So every top-level name is
unique among the modules for one API, and what a reader must know goes in docstrings: comments are
not copied.
"""
