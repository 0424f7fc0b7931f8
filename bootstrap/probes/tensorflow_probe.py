"""tensorflow_probe.py GPUS"""

import os
import sys
from typing import Any, List, Optional, Tuple

# Others may be using the GPUs, and TensorFlow would take nearly all of each.
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"

import tensorflow as tf
from verdict import FILTER, IMAGE, LEFT, RIGHT, judge

# Otherwise an operation that cannot run on a GPU quietly runs on the CPU.
tf.config.set_soft_device_placement(False)
HAS_XLA_TOOLS = f"--xla_gpu_cuda_data_dir={sys.prefix}" in os.environ.get("XLA_FLAGS", "") and (
    tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 11)
)
Answer = Tuple[List[float], Optional[int]]


def on(index: Optional[int]) -> Any:
    return tf.device("/CPU:0" if index is None else f"/GPU:{index}")


def answer(*results: Any) -> Answer:
    used = tf.DeviceSpec.from_string(results[0].device)
    values = [value for result in results for value in result.numpy().ravel().tolist()]
    return values, used.device_index if used.device_type == "GPU" else None


def compute(index: Optional[int]) -> Answer:
    with on(index):
        layer = tf.keras.layers.Conv2D(1, 2, use_bias=False, kernel_initializer="zeros")
        layer.build((1, 3, 3, 1))
        layer.kernel.assign(tf.reshape(FILTER, (2, 2, 1, 1)))
        with tf.GradientTape() as tape:
            result = layer(tf.reshape(IMAGE, (1, 3, 3, 1)))
        return answer(result, *tape.gradient(result, layer.trainable_weights))


def multiply(index: Optional[int]) -> Answer:
    with on(index):
        return answer(tf.matmul(tf.constant(LEFT), tf.constant(RIGHT)))


def compiled(index: Optional[int]) -> Answer:
    """Keras compiles its optimizers this way, so training would fail where this does."""
    with on(index):
        return answer(tf.function(lambda x: tf.sin(x) * x, jit_compile=True)(tf.constant(IMAGE)))


title, found = f"TensorFlow {tf.__version__} through Keras", len(tf.config.list_physical_devices("GPU"))
judge("tensorflow", title, int(sys.argv[-1]), found, compute, multiply, compiled if HAS_XLA_TOOLS else None)
