"""jax_probe.py GPUS"""

import os
import sys
from typing import Any, List, Optional, Tuple

# Others may be using the GPUs, and JAX would take three quarters of each.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import numpy as np
from verdict import FILTER, IMAGE, LEFT, RIGHT, judge

GPUS = [device for device in jax.devices() if device.platform == "gpu"]
Answer = Tuple[List[float], Optional[int]]


def convolve(weights: Any, image: Any) -> Any:
    result = jax.lax.conv(image, weights, (1, 1), "VALID")
    return result.sum(), result


def placed(values: Any, index: Optional[int]) -> Any:
    return jax.device_put(np.array(values, np.float32), jax.devices("cpu")[0] if index is None else GPUS[index])


def answer(*results: Any) -> Answer:
    [used] = results[0].devices()
    values = [value for result in results for value in result.ravel().tolist()]
    return values, GPUS.index(used) if used in GPUS else None


def compute(index: Optional[int]) -> Answer:
    gradient, result = jax.jit(jax.grad(convolve, has_aux=True))(placed([[FILTER]], index), placed([[IMAGE]], index))
    return answer(result, gradient)


def multiply(index: Optional[int]) -> Answer:
    return answer(placed(LEFT, index) @ placed(RIGHT, index))


def compiled(index: Optional[int]) -> Answer:
    return answer(jax.jit(lambda x: jax.numpy.sin(x) * x)(placed(IMAGE, index)))


judge("jax", f"JAX {jax.__version__}", int(sys.argv[-1]), len(GPUS), compute, multiply, compiled)
