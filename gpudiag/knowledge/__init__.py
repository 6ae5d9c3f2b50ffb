"""TOML tables of GPU errors, log signatures and CUDA versions, and their readers."""

import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = Path(__file__).parent
parse_toml = tomllib.loads


def table(name: str) -> dict[str, Any]:
    return parse_toml((FOLDER / name).read_text(encoding="utf-8"))
