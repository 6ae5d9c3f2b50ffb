"""The vendors' errors, as types."""


class DriverError(Exception):
    """A vendor's call returned an error."""

    def __init__(self, call: str, name: str, detail: str = "") -> None:
        super().__init__(f"{call} returned {name}" + (f": {detail}" if detail else ""))
        self.name = name


class LaunchRefused(DriverError):
    """The driver rejected the launch configuration; the context is still usable."""


class Unavailable(DriverError):
    """The device has no memory to spare, or another process has it to itself."""


class Absent(Exception):
    """The API, feature or library does not exist here, which is no fault."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class Blocked(Exception):
    """Something that gpudiag itself needs is missing, so work that should run cannot."""
