"""`gpudiag kernel`: flags, a TOML file or a capture folder become a launch to examine."""
