"""How thorough a run is."""

from gpudiag.model.strenum import StrEnum


class Level(StrEnum):
    GATE = "gate"
    STANDARD = "standard"
    DEEP = "deep"

    def includes(self, other: "Level") -> bool:
        return list(Level).index(other) <= list(Level).index(self)
