"""What is injected into the user's Python processes, from Python 3.9 on.

It is loaded under another name, where gpudiag may not be installed. So it imports only the standard
library, and its own modules by relative names.
"""
