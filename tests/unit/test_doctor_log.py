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
from pathlib import Path

import pytest
import typer
from support.sample_logs import CUDNN, FAILURES, PROGRAM_FAULTS
from typer.testing import CliRunner

from gpurig import cli
from gpurig import doctor as doctor_package
from gpurig.base import paths
from gpurig.cli.doctor import doctor, is_piped
from gpurig.doctor.causes import causes
from gpurig.doctor.log import diagnose, diagnose_stream
from gpurig.doctor.phrases import INDEXED_LENGTH, REACH, Finder, wordings
from gpurig.doctor.text import CHUNK, windows

SMI = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
DKMS = "Error! Bad return status for module build on kernel: 6.9.1-3-cloud-amd64 (x86_64)"
FACTORY = "E cuda_fft.cc:1] Unable to register cuFFT factory: Attempting to register factory for plugin cuFFT"
JAX_PLUGIN = "Jax plugin configuration error: Exception when calling jax_plugins.xla_cuda13.initialize()"
JAX_ON_CPU = "An NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed."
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
    assert FAILURES.keys() | PROGRAM_FAULTS.keys() == causes().keys() - {"benign"}
    docs = (paths.BOOTSTRAP.parent / "docs/doctor.md").read_text()
    assert [name for name in causes() if f"`{name}`" not in docs] == []


def test_the_rules_hold_together():
    rules = [rule for cause in causes().values() for rule in cause.rules]
    assert {name for rule in rules for name in rule.candidates or ()} <= causes().keys()
    made = [one for rule in rules for phrase in rule.phrases if phrase[-1] != "$" for one in wordings(phrase)]
    assert all(all(one.runs) and len(b"".join(one.runs)) + sum(one.gaps) <= REACH for one in made)
    # Each of these costs a pass over the whole log.
    assert len({one.anchor for one in made if len(one.anchor) < INDEXED_LENGTH}) <= 3


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failure_comes_first_among_harmless_lines(cause):
    first = diagnose(f"{FACTORY}\n{FAILURES[cause]}\ndone")[0]
    assert (first.cause, first.severity) == (cause, "error")
    assert first.evidence and first.evidence.removeprefix("NVRM: ") in FAILURES[cause].replace("\n", " ")


@pytest.mark.parametrize("cause", PROGRAM_FAULTS)
def test_a_fault_in_the_program_is_only_a_warning(cause):
    assert [(one.cause, one.severity) for one in diagnose(PROGRAM_FAULTS[cause])] == [(cause, "warning")]


def test_no_cause_is_defined_in_two_files():
    files = (Path(doctor_package.__file__).parent / "rules").glob("*.toml")
    assert sum(len(tomllib.loads(file.read_text())) for file in files) == len(causes())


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
        ("ERROR: No matching distribution found for six", "network-unreachable"),
    ],
)
def test_the_root_cause_ranks_above_a_symptom_that_came_first(symptom, cause):
    assert found(f"{symptom}\n{FAILURES[cause]}") == [cause, *found(symptom)]


def test_an_ambiguous_line_says_how_to_tell_its_candidates_apart():
    [finding] = diagnose(SMI)
    assert "mokutil" in {one.cause: one.confirm for one in finding.candidates}["secure-boot-unsigned-module"]


@pytest.mark.parametrize(
    "log",
    [
        "Traceback (most recent call last):\nKeyError: 'name'",
        "RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu",
        "error: no room in the bloom filter of device 3",
        "Tesla T4, compute capability 7.5, cuDNN version 9.1",
        "EXT4-fs (sda1): mounted filesystem with ordered data mode. Quota mode: none.\ncgroup: option failed",
        "engine: dlopen of cuFFT failed",
        "ncclSystemError: System call (e.g. socket, malloc) or external library call failed",
        "gloo/transport/tcp/pair.cc:9] Connection closed by peer [10.0.0.2]:4",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "CUDA error: unspecified launch failure",
        "modprobe: ERROR: could not insert 'nvidia': No such device",
        "DataLoader worker (pid(s) 7) exited unexpectedly",
        "HTTPConnectionPool(host='localhost', port=8000): Failed to establish a new connection: [Errno 111] Refused",
        "ImportError: cannot import name 'LLM' from 'vllm' (unknown location)",
        "Getting requirements to build wheel ... done\nModuleNotFoundError: No module named 'torch'",
        "openai.RateLimitError: 'code': 'insufficient_quota'",
    ],
)
def test_a_message_that_does_not_show_its_cause_gets_no_answer(log):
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
            "gpu-index-out-of-range",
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
