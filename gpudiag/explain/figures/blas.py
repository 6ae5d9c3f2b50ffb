"""Name the parameter that a BLAS routine's error gives by its number."""

import re

from gpudiag.explain.figures.detail import Detail

# In the reference BLAS's order, which cuBLAS follows for these.
_PARAMETERS = {
    "gemm": "transa transb m n k alpha A lda B ldb beta C ldc",
    "gemv": "trans m n alpha A lda x incx beta y incy",
    "trsm": "side uplo transa diag m n alpha A lda B ldb",
}


def parameter(text: str) -> Detail | None:
    match = re.search(r"onentryto([sdcz](gemm|gemv|trsm))parameternumber(\d{1,2})had", text)
    names = _PARAMETERS[match[2]].split() if match else []
    if not (match and 1 <= int(match[3]) <= len(names)):
        return None
    name = names[int(match[3]) - 1]
    sentence = f"Parameter {int(match[3])} of {match[1].upper()} is {name}"
    if name.startswith("ld"):
        sentence += ", which must be at least 1 and at least the matrix's rows"
    return Detail(f"{sentence}.")
