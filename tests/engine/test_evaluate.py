"""What a judge is given. A plugin's probe may have any annotation that the first release took."""

import json
from dataclasses import dataclass

import numpy as np

from gpudiag.engine.evaluate import returned
from gpudiag.model.codec import encode
from gpudiag.model.result import Ending, How
from gpudiag.probe.declaration import Step
from gpudiag.workers.supervisor import Attempt


@dataclass
class Good:
    rate: float


@dataclass
class Bad:
    errors: int


@dataclass
class Measured:
    latest: Good | Bad
    history: list[Good | Bad]
    by_name: dict[str, Good | Bad | None]


def probe(_bench) -> Measured:
    return Measured(Bad(np.int64(2)), [Good(np.float32(1.5)), Bad(1)], {"a": None, "b": Bad(3)})


def test_unions_of_dataclasses_and_numpy_values_reach_the_judge():
    attempt = Attempt(Ending(How.RETURNED), json.loads(json.dumps(encode(probe(None)))))
    assert returned(Step(probe), attempt) == probe(None)
