"""The doctor's reading of logs. The lines are made up, in each tool's format."""

import gzip
import io
import json
import os
import re
import sys
import textwrap
import tomllib
import types

import pytest
import typer
from typer.testing import CliRunner

from gpurig import cli
from gpurig.base import paths
from gpurig.cli.doctor import doctor, is_piped
from gpurig.doctor.causes import GUESSES, causes
from gpurig.doctor.log import diagnose, diagnose_stream
from gpurig.doctor.phrases import INDEXED_LENGTH, REACH, Finder, wordings
from gpurig.doctor.text import CHUNK, windows

SMI = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
DKMS = "Error! Bad return status for module build on kernel: 6.9.1-3-cloud-amd64 (x86_64)"
CUDNN = "E0101 cuda_dnn.cc:12] Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.8.0."
FACTORY = "E cuda_fft.cc:1] Unable to register cuFFT factory: Attempting to register factory for plugin cuFFT"
JAX_PLUGIN = "Jax plugin configuration error: Exception when calling jax_plugins.xla_cuda13.initialize()"
JAX_ON_CPU = "An NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed."
FAILURES = {
    "apt-lock": "E: Could not get lock /var/lib/apt/lists/lock. It is held by process 7 (apt-get)",
    "build-tools-missing": "src/ext.c:1:10: fatal error: Python.h: No such file or directory",
    "cloud-quota": "Error 403: Quota 'NVIDIA_L4_GPUS' exceeded.  Limit: 1.0 in region europe-west4.",
    "cloud-stockout": "api error InsufficientInstanceCapacity: try later",
    "container-cgroup-device-loss": "Failed to initialize NVML: Unknown Error",
    "container-shm-too-small": "RuntimeError: unable to write to file </torch_1_2_0>: No space left on device (28)",
    "container-toolkit-missing": "Error response from daemon: unknown or invalid runtime name: nvidia",
    "cpu-only-build": "AssertionError: Torch not compiled with CUDA enabled",
    "cuda-library-missing": "ImportError: libcusparse.so.12: cannot open shared object file: No such file",
    "cuda-toolkit-mismatch": "The detected CUDA version (11.5) mismatches the version that was used to compile it",
    "cudnn-headers-missing": "conv.cu:3:10: fatal error: cudnn.h: No such file or directory",
    "cudnn-version-mismatch": CUDNN,
    "dependency-conflict": "No solution found when resolving dependencies: Because a==1 depends on b<2",
    "disk-full": "dpkg-deb: error: failed to write './usr/lib/x': No space left on device",
    "docker-mtu": "Get https://example.org/v2/: net/http: TLS handshake timeout",
    "download-corrupt": "E: Failed to fetch http://example.org/a.deb  Hash Sum mismatch",
    "dpkg-interrupted": "E: dpkg was interrupted, you must manually run 'dpkg --configure -a'",
    "driver-in-use": "rmmod: ERROR: Module nvidia_uvm is in use",
    "driver-library-mismatch": "NVRM: API mismatch: the client has the version 580.2, but this kernel module has",
    "driver-package-conflict": " cuda-drivers : Depends: libnvidia-gl-570 (= 570.1) but 570.2 is to be installed",
    "driver-too-old": "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0",
    "fabric-manager": "cudaGetDeviceCount returned 802\n-> system not yet initialized",
    "gcc-too-new-for-cuda": "#error -- unsupported GNU version! gcc versions later than 13 are not supported!",
    "gcp-maintenance-policy": "Invalid value for field 'resource.scheduling.onHostMaintenance': 'MIGRATE'.",
    "gpu-arch-unsupported": "CUDA error: no kernel image is available for execution on the device",
    "gpu-hardware-fault": "[ 9.1] NVRM: Xid (PCI:0000:00:1e): 48, pid=9, name=python",
    "gpu-not-visible": "RuntimeError: No CUDA GPUs are available",
    "gpu-out-of-memory": "** (RuntimeError) Out of memory while trying to allocate 1024 bytes.",
    "gpu-program-fault": "[ 9.1] NVRM: Xid (PCI:0000:00:1e): 31, pid=9, name=python",
    "host-out-of-memory": "Epoch 3/10\nKilled\n$ ",
    "kernel-compiler-mismatch": "cc: error: unrecognized command-line option '-fmin-function-alignment=16'",
    "kernel-extra-modules-missing": "[ 3.2] nvidia_modeset: Unknown symbol backlight_device_register (err -2)",
    "kernel-headers-missing": "E: Unable to locate package linux-headers-6.1.0-9-cloud-amd64",
    "kernel-too-new-for-driver": "build/nvidia/nv-vm.c:9:1: error: too many arguments to function 'f'",
    "kernel-updated-module-missing": "modprobe: FATAL: Module nvidia-uvm not found in directory /lib/modules/6.8",
    "nccl-network-interface": "a:1:1 [0] bootstrap.cc:4 NCCL WARN Bootstrap : no socket interface found",
    "network-unreachable": "curl: (6) Could not resolve host: example.org",
    "nif-built-for-other-os": "Failed to load NIF library: '/lib/libm.so.6: version `GLIBC_2.38' not found'",
    "nouveau-loaded": "NVRM: The NVIDIA probe routine was not called for 2 device(s).",
    "package-not-found": "** (Mix) No package with name nxx (from: mix.exs) in registry",
    "repo-signing-key": "The following signatures were invalid: EXPKEYSIG 0123456789ABCDEF",
    "secure-boot-unsigned-module": "[ 4.0] Lockdown: modprobe: unsigned module loading is restricted",
    "theano-old-backend": "ImportError: No module named 'theano.sandbox.cuda'",
    "theano-pygpu-mismatch": "ValueError: Your installed version of pygpu(0.6.2) is too old",
    "wrong-module-flavour": "NVRM: installed in this system requires use of the NVIDIA open kernel modules.",
    "xla-compiler-tools-missing": "NOT_FOUND: Couldn't find a suitable version of ptxas.",
    "xla-target-wrong": '** (RuntimeError) expected XLA_TARGET to be one of "cpu", "cuda12", but got: "gpu"',
}
HEALTHY = [
    "Waiting for cache lock: Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 7\nSetting up gcc",
    "DKMS make.log for nvidia-580.1\nwarning: the compiler differs from the one used to build the kernel\n"
    "cc -Werror=implicit-function-declaration -c /var/lib/dkms/nvidia/580.1/build/nvidia/nv.c\n"
    "cc1: note: unrecognized command-line option '-Wno-x' may have been intended to silence earlier diagnostics",
    "Command line: ro modprobe.blacklist=nouveau\nsecureboot: Secure boot enabled\nnvidia: module verification "
    "failed: signature and/or required key missing - tainting kernel",
    "TASK [Check if the nouveau module is loaded]\nok: [gpu1]",
    "Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open shared object file",
    "Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.1GiB with freed_by_count=0. The caller indicates "
    "that this is not a failure",
    "NCCL INFO NET/Plugin : dlerror=libnccl-net.so: cannot open shared object file: No such file or directory",
    "Retrying after connection broken by 'ReadTimeoutError'\nSuccessfully installed six-1.17.0",
    'Volatile Uncorr. ECC\nRemapping Failure Occurred : No\n"OOMKilled": false',
]


def found(text):
    return [finding.cause for finding in diagnose(text)]


def test_every_cause_has_a_sample_here_and_a_row_in_the_docs():
    assert FAILURES.keys() == causes().keys() - {"benign"}
    docs = (paths.BOOTSTRAP.parent / "docs/doctor.md").read_text()
    assert [name for name in causes() if f"`{name}`" not in docs] == []


def test_the_rules_hold_together():
    rules = [rule for cause in causes().values() for rule in cause.rules]
    assert {name for rule in rules for name in rule.candidates or ()} <= causes().keys()
    made = [one for rule in rules for phrase in rule.phrases if phrase[-1] != "$" for one in wordings(phrase)]
    assert all(all(one.runs) and len(b"".join(one.runs)) + sum(one.gaps) <= REACH for one in made)
    assert tomllib.loads(GUESSES.read_text()).keys() - {"failure"} <= causes().keys()
    # Each of these costs a pass over the whole log.
    assert len({one.anchor for one in made if len(one.anchor) < INDEXED_LENGTH}) <= 3


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failure_comes_first_among_harmless_lines(cause):
    first = diagnose(f"{FACTORY}\n{FAILURES[cause]}\ndone")[0]
    assert (first.cause, first.severity) == (cause, "error")
    assert first.evidence and first.evidence.removeprefix("NVRM: ") in FAILURES[cause]


@pytest.mark.parametrize("log", HEALTHY)
def test_a_healthy_run_gives_no_error(log):
    assert [finding for finding in diagnose(log) if finding.severity == "error"] == []


@pytest.mark.parametrize(
    ("symptom", "cause"),
    [
        (SMI, "secure-boot-unsigned-module"),
        (DKMS, "disk-full"),
        (DKMS, "kernel-compiler-mismatch"),
        ("No devices were found", "wrong-module-flavour"),
        ("Failed to load NIF library", "cuda-library-missing"),
        ("ERROR: No matching distribution found for six", "network-unreachable"),
    ],
)
def test_the_root_cause_ranks_above_a_symptom_that_came_first(symptom, cause):
    assert found(f"{symptom}\n{FAILURES[cause]}") == [cause, *found(symptom)]


def test_an_ambiguous_line_says_how_to_tell_its_candidates_apart():
    [finding] = diagnose(SMI)
    assert "mokutil" in {one.cause: one.confirm for one in finding.candidates}["secure-boot-unsigned-module"]


def test_an_unknown_wording_gets_a_guess_which_is_only_a_warning():
    [finding] = diagnose("step 4\nengine: failed to allocate a 9 GB buffer in VRAM")
    assert (finding.cause, finding.severity) == ("gpu-out-of-memory", "warning")
    assert found("Using cuDNN version 8907\nTF-TRT Warning: Could not find TensorRT") == ["benign"]
    assert found("nvidia: module verification failed: signature and/or\nrequired key missing") == ["benign"]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("engine: this card's compute capability (5.2) is below what the build requires", "gpu-arch-unsupported"),
        ("engine: error: driver 470.57 detected, at least 525 is needed", "driver-too-old"),
        ("engine: fatal: host compiler gcc 15 is newer than nvcc allows", "gcc-too-new-for-cuda"),
        ("engine: dlopen of cuFFT failed", "cuda-library-missing"),
        ("engine: cannot save the model: ENOSPC", "disk-full"),
        (f"{FACTORY}\nengine: worker ran out of memory on GPU 0, reduce batch size", "gpu-out-of-memory"),
    ],
)
def test_the_guess_goes_to_the_cause_with_the_most_telling_words(log, cause):
    first = diagnose(log)[0]
    assert (first.cause, first.severity, first.evidence) == (cause, "warning", log.splitlines()[-1])


@pytest.mark.parametrize(
    "log",
    [
        "Traceback (most recent call last):\nKeyError: 'name'",
        "RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu",
        "error: no room in the bloom filter of device 3",
        "Tesla T4, compute capability 7.5, cuDNN version 9.1",
        "EXT4-fs (sda1): mounted filesystem with ordered data mode. Quota mode: none.\ncgroup: option failed",
    ],
)
def test_nothing_is_guessed_without_both_a_failure_and_a_known_subject(log):
    assert found(log) == []


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("ptxas a.ptx, line 5; fatal : Unsupported .version 8.4", "xla-compiler-tools-missing"),
        ("ptxas application ptx input, line 5; fatal : Unsupported .version 8.4", "driver-too-old"),
        (JAX_ON_CPU, "cpu-only-build"),
        (f"{JAX_PLUGIN}\nRuntimeError: cuInit(0) failed: CUDA_ERROR_NO_DEVICE\n{JAX_ON_CPU}", "gpu-not-visible"),
        (
            f"{JAX_PLUGIN}\nRuntimeError: Unable to load cuSPARSE. Is it installed?\n{JAX_ON_CPU}",
            "cuda-library-missing",
        ),
        (
            "NCCL error, invalid usage\nDuplicate GPU detected : rank 0 and rank 1 both on CUDA device 60",
            "gpu-program-fault",
        ),
        ("pytorch sees 0 GPUs, not 1", "gpu-not-visible"),
        ("the cuDNN that loads is not the one whose headers are in reach", "cudnn-version-mismatch"),
        ("Could NOT find CUDNN (missing: CUDNN_INCLUDE_DIR)", "cudnn-headers-missing"),
        ("Could NOT find CUDNN (missing: CUDNN_LIBRARY)", "cuda-library-missing"),
        ('Could NOT find CUDNN: Found unsuitable version "7.1"', "cudnn-version-mismatch"),
        ("Failed to load NIF library: 'libexla.so: undefined symbol: _ZN3xla1fEv'", "nif-built-for-other-os"),
        ("Failed to load NIF library: 'libexla.so: undefined symbol: cudnnCreate'", "cudnn-version-mismatch"),
    ],
)
def test_messages_that_begin_alike_are_told_apart(log, cause):
    assert found(log)[0] == cause


def wrapped(prefix):
    return "".join(f"{prefix}{CUDNN[start : start + 17]}\n" for start in range(0, len(CUDNN), 17)).encode()


@pytest.mark.parametrize(
    "log",
    [
        re.sub(r"(\w+)", "\x1b[1;31m\\1\x1b[0m", CUDNN).encode(),
        "\r\n".join(textwrap.wrap(CUDNN, 20)).encode(),
        json.dumps({"msg": "\n".join(textwrap.wrap(CUDNN, 20))}).encode(),
        CUDNN.encode().replace(b"CuDNN", b"Cu\xff\xfeDNN\x07"),
        *(f"\u2500 {CUDNN}".encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        CUDNN.encode("utf-16") + b"\xff" + CUDNN.encode("utf-16-le"),
        ("filler " * 50).encode("utf-16") + CUDNN.encode(),
        *map(wrapped, ("", "2026-01-02T03:04:05.678Z ", "[  12.345678] ", "Jan  2 03:04:05 box app[7]: ")),
        *map(wrapped, ("#8 12.34 ", "web-1  | ", "[rank0]: ", "03:04:05.678 [error] ", "(Worker pid=7) ")),
    ],
)
def test_layout_and_encoding_make_no_difference(log):
    [finding] = diagnose_stream(io.BytesIO(log))
    assert finding.cause == "cudnn-version-mismatch"
    assert finding.evidence.isprintable()
    assert "LoadedruntimeCuDNNlibrary" in finding.evidence.replace(" ", "")


def test_a_message_across_two_chunks_of_one_long_line_is_found_and_quoted_shortly():
    [finding] = diagnose("." * (CHUNK - 40) + CUDNN + "." * CHUNK)
    assert CUDNN in finding.evidence
    assert len(finding.evidence) < 600


@pytest.mark.parametrize("offset", range(8))
def test_a_gap_has_a_limit_and_a_near_miss_hides_no_later_match(offset):
    def sighted(text):
        return Finder(["module failed * {twice|again}"]).first_sightings(windows(io.BytesIO(text.encode())))

    miss = "x" * offset + "module failed " + "y" * 51 + " again "
    assert not sighted(miss)
    assert sighted(miss + "module failed " + "y" * 50 + " again")


@pytest.fixture
def run(monkeypatch):
    app, machine = typer.Typer(), types.SimpleNamespace(examine=lambda *given: print("the machine"))
    app.command()(doctor)
    monkeypatch.setattr(cli, "live_doctor", machine, raising=False)
    return lambda *arguments, stdin=b"": CliRunner().invoke(app, arguments, input=stdin)


def test_the_command_prints_findings_and_fails_only_on_an_error(run, tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(SMI.encode()))
    done = run("--log", str(tmp_path / "log.gz"), "--json")
    assert (done.exit_code, json.loads(done.stdout)["findings"][0]["evidence"]) == (1, SMI)
    assert "could be: nouveau-loaded: lsmod" in run(stdin=SMI).stdout
    done = run("--log", "-", stdin=FACTORY)
    assert (done.exit_code, "benign (info)" in done.stdout, "Nothing else" in done.stdout) == (0, True, True)
    assert "Nothing in this log is a known problem" in run("--log", "-").stdout


def test_empty_standard_input_means_this_machine(run, monkeypatch):
    assert run().stdout == "the machine\n"
    for content in (b"", b"a log"):
        reading, writing = os.pipe()
        os.write(writing, content)
        os.close(writing)
        with os.fdopen(reading) as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            assert (is_piped(), stdin.buffer.read()) == (bool(content), content)


def test_bad_input_is_refused_without_a_traceback(run, tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(SMI.encode())[:20])
    for path in (tmp_path / "cut.gz", tmp_path / "absent", tmp_path):
        done = run("--log", str(path), "--json")
        assert (done.exit_code, json.loads(done.stdout)["problems"][0]["path"]) == (1, str(path))
    for arguments in (["a", "--log", "b"], ["--log", "b", "--fix"], ["--rehearsal"], ["a", "--fix"]):
        assert run(*arguments).exit_code == 2
