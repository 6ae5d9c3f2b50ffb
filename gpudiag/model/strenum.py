"""The StrEnum of Python 3.11, for Python 3.10 too."""

import enum


class StrEnum(str, enum.Enum):
    """Members are strings, and print as their values."""

    def __str__(self) -> str:
        return str.__str__(self)
