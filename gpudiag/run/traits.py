"""What tells one failure of a command from another, and is the same on every machine."""

import os
import re

from gpudiag.explain.diagnosis import Diagnosis

_FRAME = re.compile(r'File "([^"]+)", line \d+, in (\S+)')
_EXCEPTION = re.compile(r"(?m)^(?:\[\w+\]: )?([A-Za-z_][\w.]*(?:Error|Exception|Interrupt))\b")
_PARTICULARS = re.compile(r"\S*[/\d]\S*")  # paths, numbers, addresses and times


def of_a_failure(output: str, ending: str, diagnosis: Diagnosis | None, *, exited: bool) -> str:
    """`output` is the end of stderr. Only a program that exited by itself has last words."""
    traits = [ending, (diagnosis.error or "") if diagnosis else ""]
    exceptions, frames = _EXCEPTION.findall(output), _FRAME.findall(output)
    if exited and exceptions:
        traits.append(exceptions[-1])
        traits += [f"{os.path.basename(file)}:{function}" for file, function in frames[-1:]]
    elif exited and not diagnosis:
        traits.append(_PARTICULARS.sub("", output.rpartition("\n")[2]))
    return "\0".join(traits)
