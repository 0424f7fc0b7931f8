"""The rules for one release of a framework."""

from collections.abc import Iterator
from functools import cache

from gpurig.base.versions import at_least, between, format_range, leading
from gpurig.catalog import catalog
from gpurig.catalog.models.software import Build, Release
from gpurig.compat import rules
from gpurig.compat.request import Finding, release_of
from gpurig.compat.rules import Platform, doubt, fails

# Only these were ever built for CUDA on a Mac, and then mostly from source.
_CUDA_ON_MAC = ("tensorflow", "theano", "pytorch")


def release(name: str, version: str) -> Release:
    return catalog().frameworks[name].releases[str(release_of(name, version))]


def _label(name: str, version: str) -> str:
    return f"{catalog().frameworks[name].title} {version}"


def _builds(name: str, version: str) -> list[Build]:
    return [catalog().frameworks[name].builds[key] for key in release(name, version).builds]


@cache
def _build_for(name: str, version: str, cuda: str) -> Build | None:
    return next((b for b in _builds(name, version) if between(cuda, b.cuda) or between(cuda, b.maybe_cuda)), None)


def release_rules(on: Platform, name: str, version: str) -> Iterator[Finding]:
    needs, label = release(name, version), _label(name, version)
    if on.on_mac and name not in _CUDA_ON_MAC:
        yield fails("framework-os", ("os", name), f"{label} has no CUDA build for macOS.")
    elif on.on_mac and name == "pytorch":
        yield doubt("framework-os", ("os", name), f"{label} would have to be built from source for CUDA on macOS.")
    elif on.os and on.os.glibc and not at_least(on.os.glibc, needs.glibc):
        yield fails("framework-os", (name, "os"), f"{label} needs glibc {needs.glibc}; {on.os_name} has {on.os.glibc}.")
    if on.python and needs.python and not between(on.python, needs.python):
        yield fails("framework-python", ("python", name), f"{label} runs on Python {format_range(needs.python)}.")


def build_rules(on: Platform, name: str, version: str, cuda: str) -> Iterator[Finding]:
    build, label = _build_for(name, version, cuda), _label(name, version)
    # Machine code runs on later GPUs of the same major version; beyond that, only PTX can be compiled for them.
    compiled = build.compute if build else None
    has_code = bool(on.gpu and compiled and at_least(leading(compiled[1], 1), leading(on.gpu.compute, 1)))
    kind: rules.Code = "compiled here" if build and not build.compute else "machine code" if has_code else "ptx"
    yield from rules.toolkit_rules(on, cuda, kind, installed=not catalog().frameworks[name].own_toolkit)
    if build and on.os and on.os.glibc and not at_least(on.os.glibc, build.glibc):
        yield fails("framework-os", ("cuda", name, "os"), f"{label} for CUDA {cuda} needs glibc {build.glibc}.")
    if build is None or not between(cuda, build.cuda):
        offered = ", ".join(format_range(other.cuda) for other in _builds(name, version) if other.cuda)
        yield (doubt if build else fails)("framework-cuda", ("cuda", name), f"{label} is built for CUDA {offered}.")
    if not (build and build.compute and on.gpu):
        return
    compute = on.gpu.compute
    message = f"{label} for CUDA {cuda} is built for compute capability {format_range(build.compute)}"
    message += f"; the {on.gpu_name} has {compute}."
    about = ("cuda", name, "gpu")
    if compute in build.broken_on:
        yield fails("framework-gpu", about, message)
    elif between(compute, build.maybe_compute):
        yield doubt("framework-gpu", about, message)
    elif not (at_least(compute, build.compute[0]) and (has_code or build.ptx)):
        yield fails("framework-gpu", about, message)


def build_cudnn_rule(on: Platform, name: str, version: str, cuda: str, cudnn: str) -> Iterator[Finding]:
    build = _build_for(name, version, cuda)
    if build is None or build.cudnn is None:
        return
    label = _label(name, version)
    message = f"{label} needs cuDNN {format_range(build.cudnn)}."
    if cudnn in build.broken_cudnn:
        yield fails("framework-cudnn", ("cudnn", name), f"{label} is reported to fail with cuDNN {cudnn}.")
    elif between(cudnn, build.cudnn):
        if on.gpu and not at_least(cudnn, build.proven_cudnn):
            message = f"{label} is reported to fail with some cuDNN versions before {build.proven_cudnn}."
            yield doubt("framework-cudnn", ("cudnn", name), message)
    elif not between(cudnn, build.maybe_cudnn):
        yield fails("framework-cudnn", ("cudnn", name), message)
    # The uncertainty applies only to the wheel, and a Mac builds from source.
    elif not on.on_mac:
        yield doubt("framework-cudnn", ("cudnn", name), message)
