"""A case as one script that needs only numpy and the binding."""

import base64
import os
import textwrap
import zlib
from pathlib import Path

import jinja2

from gpudiag import kernels
from gpudiag.backends.protocol import Edge, Fence
from gpudiag.model.device import Backend
from gpudiag.replay import cuda_source, sources, traits
from gpudiag.replay.case import Case, Fill, Role
from gpudiag.replay.defect import Defect, Proof
from gpudiag.replay.protocol import Signature
from gpudiag.replay.scripts import Ran
from gpudiag.report.page import printable

SHOWN = "FAILED: "  # how a script's last line starts, where it does not crash


def _literal(text: str) -> str:
    """As Python, and readable where that is safe."""
    plain = '"""' not in text and all(line.expandtabs().isprintable() for line in text.split("\n"))
    return f'r"""{text}\n"""' if plain else repr(text + "\n")


def _packed(data: bytes) -> str:
    lines = (
        textwrap.wrap(base64.b64encode(zlib.compress(data)).decode(), 96)
        if len(data) < 1 << 16
        else [base64.b64encode(zlib.compress(data)).decode()]
    )
    return 'zlib.decompress(base64.b64decode("""\n' + "\n".join(lines) + '"""))'


def _value(case: Case, number: int) -> str:
    """What rig/data.py makes."""
    arg = case.args[number]
    dtype, low = (
        repr(arg.dtype),
        repr(arg.low) if abs(arg.low) < float("inf") else f"float('{arg.low}')",
    )
    if arg.role is Role.LOCAL:
        return f"cl.LocalMemory({arg.nbytes})"
    if arg.role is Role.SCALAR:
        return f"np.{arg.dtype.replace('bool', 'bool_')}({low})"
    if arg.fill is Fill.RANDOM:
        rng = f"np.random.default_rng([{case.seed}, {number}])"
        if arg.is_float:
            return f"{rng}.uniform({low}, {arg.high}, {arg.count}).astype({dtype})"
        return f"{rng}.integers({low}, {arg.high}, {arg.count}, {dtype}, endpoint=True)"
    if arg.fill is Fill.RANGE:
        return f"np.arange({arg.count}).astype({dtype})"
    if arg.file:
        stored = f"np.load(io.BytesIO({_packed(Path(arg.file).read_bytes())}))"
        return f'{stored}.ravel("K")[:{arg.count}].astype({dtype})'
    return f"np.full({arg.count}, {low}, {dtype})"


def script(case: Case, signature: Signature, defect: Defect | None) -> str:
    """With no flaw, it only launches the kernel, on plain buffers."""
    program, proof = case.program, defect.proof if defect else None
    text, options = program.text, [o for o in program.options if "#include" in program.text]
    headers = [name for name in cuda_source.HEADERS if name in text]
    if program.is_source and program.backend is Backend.CUDA:
        text += cuda_source.instantiation(program)
        options += cuda_source.toolkit_options(os.environ) if "#include" in text else []
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    local = case.block[: case.axes] if case.block and traits.keeps_its_block(case) else None
    about = (
        f"{program.kernel}: {defect.message if defect else 'one launch; no fault was found in it.'}"
    )
    return templates.get_template("script.py.j2").render(
        about=textwrap.wrap(printable(about), 96),
        case=case,
        cuda=program.backend is Backend.CUDA,
        compiles=program.is_source,
        source=_literal(text) if text else _packed(sources.read(program.path)),
        mirror=_literal(kernels.read("mirror_order.h").text),
        headers=headers,
        stand_in=_literal(kernels.read("host_headers.h").text),
        options=options,
        symbol=repr(signature.symbol),
        arguments=[
            (_value(case, n), printable(p.name)) for n, p in enumerate(signature.parameters)
        ],
        packs=not text or any(arg.file for arg in case.args),
        block=case.block or signature.required_block,
        halves=[
            ((count, *case.threads[1:])[: case.axes], local, (offset, 0, 0)[: case.axes])
            for offset, count in traits.halves(case)
        ],
        opts_in=case.shared + signature.static_shared > signature.limits.shared,
        proof=proof,
        defect=defect,
        at_end=bool(defect and defect.edge is Edge.END),
        on_cpu=signature.fence is Fence.GUARD_PAGE,
        margins=proof in (Proof.CANARY, Proof.BESIDE),
        shown=SHOWN,
    )


def fails_alike(defect: Defect, ran: Ran) -> bool:
    last = ran.output.splitlines()[-1:] or [""]
    crashed = ran.code is not None and ran.code < 0
    if defect.proof is Proof.FENCE:
        return ran.ending in ("SIGSEGV", "SIGBUS") or "CUDA_ERROR_ILLEGAL_ADDRESS" in last[0]
    if defect.proof is Proof.LAUNCH:
        return crashed or (SHOWN in ran.output and ran.code == 1)
    said = any(line.startswith(f"{SHOWN}{defect.code}") for line in ran.output.splitlines())
    return said and ran.code == 1
