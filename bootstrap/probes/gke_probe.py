"""python3 -c THIS COUNT REPORT: squares 0..COUNT-1 on each GPU of a Pod, and reports the sums, the driver and the MTU.

The driver compiles the kernel, so the image needs nothing of CUDA. Whoever started the Job judges the report.
"""

import ctypes
import json
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

THREADS = 256
# For Pascal, the oldest that GKE offers.
PTX = b"""
.version 6.0
.target sm_60
.address_size 64

.visible .entry square(.param .u64 results)
{
    .reg .u32 block, width, thread, index;
    .reg .u64 base, offset, place, value;
    ld.param.u64 base, [results];
    cvta.to.global.u64 base, base;
    mov.u32 block, %ctaid.x;
    mov.u32 width, %ntid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 index, block, width, thread;
    mul.wide.u32 value, index, index;
    mul.wide.u32 offset, index, 8;
    add.u64 place, base, offset;
    st.global.u64 [place], value;
    ret;
}
"""


def load(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        sys.exit(f"the Pod has no driver: {error}")


class Cuda:
    def __init__(self) -> None:
        self._library = load("libcuda.so.1")

    def __call__(self, function: str, *arguments: Any) -> None:
        if code := getattr(self._library, function)(*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(code, byref(name))
            sys.exit(f"{function} failed with {name.value.decode() if name.value else code}")


def on_gpu(cuda: Cuda, index: int, count: int) -> dict[str, Any]:
    device, name = c_int(), ctypes.create_string_buffer(100)
    cuda("cuDeviceGet", byref(device), index)
    cuda("cuDeviceGetName", name, len(name), device)
    context, module, kernel = c_void_p(), c_void_p(), c_void_p()
    cuda("cuDevicePrimaryCtxRetain", byref(context), device)
    cuda("cuCtxSetCurrent", context)
    cuda("cuModuleLoadData", byref(module), PTX)
    cuda("cuModuleGetFunction", byref(kernel), module, b"square")

    results, memory = (c_uint64 * count)(), c_uint64()
    size = c_size_t(ctypes.sizeof(results))
    cuda("cuMemAlloc_v2", byref(memory), size)
    # An earlier run's results may still lie there.
    cuda("cuMemsetD8_v2", memory, 0, size)
    parameters = (c_void_p * 1)(ctypes.addressof(memory))
    cuda("cuLaunchKernel", kernel, count // THREADS, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    cuda("cuCtxSynchronize")
    cuda("cuMemcpyDtoH_v2", results, memory, size)
    return {"name": name.value.decode(), "sum": sum(results)}


def driver_version() -> str:
    nvml, version = load("libnvidia-ml.so.1"), ctypes.create_string_buffer(80)
    if code := nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version)):
        sys.exit(f"NVML did not tell the driver's version: error {code}")
    return version.value.decode()


def route_mtu() -> int | None:
    """Of the interface that the default route leaves by."""
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    interface = next((route[0] for route in routes if route[1] == "00000000"), None)
    return int(Path("/sys/class/net", interface, "mtu").read_text()) if interface else None


if __name__ == "__main__":
    cuda, found = Cuda(), c_int()
    cuda("cuInit", 0)
    cuda("cuDeviceGetCount", byref(found))
    gpus = [on_gpu(cuda, index, int(sys.argv[1])) for index in range(found.value)]
    report = json.dumps({"gpus": gpus, "driver": driver_version(), "mtu": route_mtu()})
    print(report)
    Path(sys.argv[2]).write_text(report)
