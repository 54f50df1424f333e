"""The one table of operator cases, which every executor runs. graphs.py explains the notation.

A case costs at least one compiled kernel on the GPU, so give each a reason. Sweeps over attributes belong in
test_operator_sweeps.py.
"""

from operator_cases import (
    control,
    elementwise,
    exports,
    indexing,
    microsoft,
    products,
    quantised,
    reductions,
    sampling,
    shapes,
    transformers,
)

COMMON = [case for family in (elementwise, shapes, reductions, products, exports) for case in family.CASES]
# These are made of the same kinds of kernel, so the emulator takes only a sample.
COMPOSED = [
    case for family in (control, indexing, transformers, microsoft, quantised, sampling) for case in family.CASES
]
CASES = COMMON + COMPOSED
EMULATED = COMMON + COMPOSED[1::12]
