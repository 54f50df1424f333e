"""The one table of operator cases, which every executor runs. graphs.py explains the notation.

A case costs at least one compiled kernel on the GPU, so give each a reason. Sweeps over attributes belong in
test_operator_sweeps.py.
"""

from operator_cases import elementwise, exports, products, reductions, shapes

CASES = [*elementwise.CASES, *shapes.CASES, *reductions.CASES, *products.CASES, *exports.CASES]
