"""What a Python framework's probe must show. It also runs on Python 2.7."""

import math
import sys

# A 2x2 filter slides over a 3x3 image. The gradient of the results' sum, by the filter, is each window's sum.
IMAGE = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]
FILTER = [[1.0, 2.0], [3.0, 4.0]]
KNOWN = [37.0, 47.0, 67.0, 77.0, 12.0, 16.0, 24.0, 28.0]
# Large enough for cuBLAS, and of small integers, which are exact at any precision.
SIZE = 256
LEFT = [[float((row + column) % 4) for column in range(SIZE)] for row in range(SIZE)]
RIGHT = [[float(row * column % 3) for column in range(SIZE)] for row in range(SIZE)]
# The left's rows repeat after 4, and the right's columns after 3.
_DOTS = [[sum(LEFT[row][k] * RIGHT[k][column] for k in range(SIZE)) for column in range(3)] for row in range(4)]
PRODUCT = [_DOTS[row % 4][column % 3] for row in range(SIZE) for column in range(SIZE)]
# sin(x) * x over the image. On a GPU, a sine needs the compiler's own library.
COMPILED = [math.sin(value) * value for row in IMAGE for value in row]


def _require(name, work, index, known):  # type: ignore[no-untyped-def]
    values, used = work(index)
    where = "the CPU" if index is None else "GPU %d" % index
    if used != index:
        sys.exit("%s was to compute on %s, but used %s" % (name, where, "the CPU" if used is None else "GPU %d" % used))
    # Some of cuDNN's algorithms round; NaN must fail.
    wrong = [at for at, (value, wanted) in enumerate(zip(values, known)) if not abs(value - wanted) < 0.01]
    if wrong or len(values) != len(known):
        shown = slice(wrong[0], wrong[0] + 9) if wrong else slice(9)
        sys.exit("%s computed %s on %s, not %s" % (name, list(values)[shown], where, known[shown]))


def judge(name, version, expected_gpus, found_gpus, compute, multiply=None, compiled=None):  # type: ignore[no-untyped-def]
    """Each function takes a GPU's index, or None for the CPU. It gives the values, and the GPU that holds them."""
    if expected_gpus and found_gpus != expected_gpus:
        sys.exit("%s sees %d GPUs, not %d" % (name, found_gpus, expected_gpus))
    trials = [
        ("a convolution and its gradient", compute, KNOWN),
        ("a matrix product", multiply, PRODUCT),
        ("a compiled function", compiled, COMPILED),
    ]
    trials = [trial for trial in trials if trial[1]]
    for index in range(expected_gpus) or [None]:
        for _, work, known in trials:
            _require(name, work, index, known)  # type: ignore[no-untyped-call]
    what = "%s with %s" % (", ".join(title for title, _, _ in trials), version)
    if expected_gpus:
        print("check|passed|%s-gpu|%s, on each of %d" % (name, what, expected_gpus))
    else:
        print("check|passed|%s-cpu|%s" % (name, what))
        print("check|not verified|%s-gpu|no GPU on this machine" % name)
