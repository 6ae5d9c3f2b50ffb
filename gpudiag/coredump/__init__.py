"""CUDA core dumps: how to ask the driver for one, and what one says of a fault."""
