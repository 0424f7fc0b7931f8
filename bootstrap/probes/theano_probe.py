"""theano_probe.py GPUS. A process of Theano's has one device, so each is tried in a child."""
# mypy: allow-untyped-defs, allow-untyped-calls

import json
import os
import subprocess
import sys
from functools import partial

from verdict import FILTER, IMAGE, LEFT, RIGHT, judge


def convolve():
    import numpy
    import theano
    from theano import tensor

    image, kernel = (theano.shared(numpy.float32([[values]])) for values in (IMAGE, FILTER))
    result = tensor.nnet.conv2d(image, kernel, filter_flip=False)
    function = theano.function([], [result, tensor.grad(result.sum(), kernel)])
    values = [float(value) for array in function() for value in numpy.asarray(array).ravel()]
    # The settings name the device that was asked for. Only the compiled graph shows where the work went.
    operations = [type(node.op).__name__ for node in function.maker.fgraph.apply_nodes]
    convolutions = [name for name in operations if ("Conv" in name or "Corr" in name) and "Desc" not in name]
    on_gpu = bool(convolutions) and all(name.startswith("Gpu") for name in convolutions)
    wants_cudnn = theano.config.dnn.enabled == "True" and "conv_dnn" not in theano.config.optimizer_excluding
    if on_gpu and wants_cudnn and "GpuDnnConv" not in convolutions:
        sys.exit("theano did not use cuDNN, but %s" % ", ".join(convolutions))
    return values, on_gpu


def multiply():
    import numpy
    import theano
    from theano import tensor

    function = theano.function([], tensor.dot(*(theano.shared(numpy.float32(rows)) for rows in (LEFT, RIGHT))))
    on_gpu = any(type(node.op).__name__.startswith(("GpuDot", "GpuGemm")) for node in function.maker.fgraph.apply_nodes)
    return numpy.asarray(function()).ravel().tolist(), on_gpu


def child(work):
    import theano

    values, on_gpu = globals()[work]()
    used = int(theano.gpuarray.get_context(None).dev[len("cuda") :]) if on_gpu else None
    print(json.dumps([values, used]))


def output_on(device, *command):
    flags = ",".join(filter(None, [os.environ.get("THEANO_FLAGS"), "device=" + device]))
    try:
        return subprocess.check_output(command, env=dict(os.environ, THEANO_FLAGS=flags)).decode().splitlines()
    except subprocess.CalledProcessError:
        sys.exit("theano failed on %s" % device)


def compute(work, index):
    device = "cpu" if index is None else "cuda%d" % index
    return json.loads(output_on(device, sys.executable, __file__, "child", work)[-1])


def count_gpus():
    import pygpu

    try:
        return pygpu.gpuarray.count_devices("cuda", 0)
    except pygpu.gpuarray.GpuArrayException as error:
        sys.stderr.write("pygpu: %s\n" % (error,))
        return 0


def main(gpus):
    report = {line[:10].strip(): line[11:] for line in output_on("cpu", "theano-report")}
    trials = partial(compute, "convolve"), partial(compute, "multiply")
    judge("theano", "Theano " + report["Theano"], gpus, gpus and count_gpus(), *trials)
    for name in ("NVRTC", "cuBLAS"):
        if not report[name].startswith(os.path.realpath(report["CUDA root"]) + "/"):
            sys.exit("theano's %s is not that of its CUDA root, %s: %s" % (name, report["CUDA root"], report[name]))
    print("check|passed|theano-toolkit|CUDA root %(CUDA root)s; nvcc: %(nvcc)s; cuDNN: %(cuDNN)s" % report)


if __name__ == "__main__":
    child(sys.argv[-1]) if "child" in sys.argv else main(int(sys.argv[-1]))
