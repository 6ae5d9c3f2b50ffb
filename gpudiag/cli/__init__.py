"""The commands. They import the rest of gpudiag only once called, to keep --help fast."""

INTERRUPTED = 130  # the exit code after Ctrl-C: 128 + SIGINT
