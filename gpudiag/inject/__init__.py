"""What runs inside the user's program, and the events that it writes.

It runs on Python 3.9 or later, where gpudiag may not be installed, and is loaded under another
name. So it imports gpudiag's modules by relative names, and only those that need no other package.
"""
