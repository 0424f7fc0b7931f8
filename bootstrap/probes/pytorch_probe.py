"""pytorch_probe.py GPUS [mps]"""

import importlib.util
import os
import shutil
import sys
import tempfile
from typing import Any, List, Optional, Tuple

# Its own, so that the compiler really runs, and leaves nothing in the user's home.
CACHE = tempfile.TemporaryDirectory()
os.environ.update(TORCHINDUCTOR_CACHE_DIR=CACHE.name, TRITON_CACHE_DIR=CACHE.name, TORCHINDUCTOR_COMPILE_THREADS="1")

import torch
from verdict import FILTER, IMAGE, LEFT, RIGHT, judge

GPUS, KIND = int(sys.argv[-1]), "mps" if "mps" in sys.argv else "cuda"
Answer = Tuple[List[float], Optional[int]]


def placed(values: Any, index: Optional[int], **options: bool) -> Any:
    return torch.tensor(values, device=torch.device("cpu") if index is None else torch.device(KIND, index), **options)


def answer(*results: Any) -> Answer:
    device = results[0].device
    values = [value for result in results for value in result.flatten().tolist()]
    return values, device.index if device.type == KIND else None


def compute(index: Optional[int]) -> Answer:
    weights = placed([[FILTER]], index, requires_grad=True)
    result = torch.nn.functional.conv2d(placed([[IMAGE]], index), weights)
    result.sum().backward()
    return answer(result, weights.grad)


def multiply(index: Optional[int]) -> Answer:
    return answer(placed(LEFT, index) @ placed(RIGHT, index))


def compiled(index: Optional[int]) -> Answer:
    # Dynamo compiles one function for only so many devices.
    importlib.import_module("torch._dynamo").reset()
    return answer(torch.compile(lambda x: torch.sin(x) * x, fullgraph=True)(placed(IMAGE, index)))


def can_compile(found: int) -> bool:
    """Triton needs compute capability 7.0, and a C compiler for its launcher, which an existing host may lack."""
    if KIND != "cuda" or not found or not importlib.util.find_spec("triton") or not shutil.which("gcc"):
        return False
    dynamo = importlib.import_module("torch._dynamo")
    # Each release is late to compile for the newest Python that it runs on, and before 2.1 cannot be asked.
    is_supported = getattr(dynamo, "is_dynamo_supported", lambda: False)()
    return is_supported and all(torch.cuda.get_device_capability(index)[0] >= 7 for index in range(found))


if __name__ == "__main__":
    found = int(torch.backends.mps.is_available()) if KIND == "mps" else torch.cuda.device_count()
    compiling = compiled if found == GPUS and can_compile(found) else None
    judge("pytorch", f"PyTorch {torch.__version__}", GPUS, found, compute, multiply, compiling)
