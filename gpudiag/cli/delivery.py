"""Write a report to the -o files and the terminal, in the formats asked for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpudiag.cli import terminal
from gpudiag.host import identity
from gpudiag.host.files import write_atomically
from gpudiag.model.report import Report
from gpudiag.report import formats, suspects
from gpudiag.report.page import printable
from gpudiag.report.redact import redact


def redacted(report: Report) -> Report:
    return redact(report, identity.private(os.environ))


@dataclass(frozen=True)
class Delivery:
    format_name: str | None
    outputs: Sequence[Path]
    verbose: bool
    no_redact: bool

    def deliver(
        self, report: Report, default_format: str = "text", on: str | None = "stdout"
    ) -> bool:
        """Return False if any write failed. Files come first, as stdout may block."""
        report, delivered = report if self.no_redact else redacted(report), True
        shown = self.format_name or default_format
        for path in self.outputs:
            name = formats.for_extension(path.suffix) or shown
            text = formats.render(report, name, formats.Look(verbose=self.verbose))
            try:
                write_atomically(path, text.encode(errors="backslashreplace"))
            except OSError as error:
                terminal.complain(f"{str(path)!r} could not be written: {error.strerror}.")
                delivered = False
        if shown == "hostlist":  # this format cannot show gaps, so they go to stderr
            for note in (*suspects.caveats(report), *report.gaps):
                terminal.complain(printable(note))
        if not on:
            return delivered
        look = terminal.look(verbose=self.verbose, on=on)
        return terminal.show(formats.render(report, shown, look), on) and delivered
