"""Convert dataclasses to and from JSON values, guided by their type hints."""

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


class DecodeError(ValueError):
    """A JSON value does not have the shape of the type that was asked for."""


def _from_numpy(value: Any) -> object:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    return value.tolist()


def encode(value: object) -> Any:
    """Return dicts, lists, tuples and scalars that `json.dumps` accepts."""
    return msgspec.to_builtins(value, enc_hook=_from_numpy)


def decode(kind: type[T], value: object) -> T:
    """Build a `kind`. Unknown keys are ignored, and a missing key takes the field's default.

    `encode` leaves such a key out again, unless the dataclass has slots, as a report's records do.
    """
    try:
        return msgspec.convert(value, kind, str_keys=True)
    except (msgspec.ValidationError, UnicodeError) as error:
        problem, _, path = str(error).partition(" - at ")
        problem = problem[:1].lower() + problem[1:].replace("`", "")
        raise DecodeError(f"{path.strip('`') or '$'}: {problem:.200}") from error
