"""Docker's plan, the packed folder, the merged configuration and the probe's verdict."""

import base64
import contextlib
import importlib
import io
import os
import tarfile

import pytest
from support.plans import codes_of, draft, refused_with
from support.steps import hashes, step_of

from gpurig.base import paths
from gpurig.spec.context import pack
from gpurig.spec.dockerignore import is_ignored, rules_of
from gpurig.spec.values import Invalid

L4 = {"cloud": "gcp", "gpu": "L4"}
HOST = {"cloud": "host", "address": "lab", "gpu": "T4"}


def docker(machine=L4, **section):
    return draft(machine, software={"docker": section or True})


def codes(plan, severity):
    return codes_of(problem for problem in plan.problems if problem.severity == severity)


@pytest.fixture
def load(monkeypatch):
    for folder in ("tools", "probes"):
        monkeypatch.syspath_prepend(paths.BOOTSTRAP / folder)
    return importlib.import_module


def test_dockers_own_repository_serves_only_where_the_distributions_is_too_old():
    on_12, on_13 = (step_of(docker(L4 | {"os": system}), "containers") for system in ("debian-12", "debian-13"))
    assert ("DOCKER_URL" in on_12.parameters, "DOCKER_URL" in on_13.parameters) == (True, False)
    assert "driver" in on_12.after
    assert ("limitation", "software.docker.source") in codes(docker(source="distro"), "warning")


def test_the_toolkit_comes_only_with_a_gpu():
    assert "TOOLKIT_URL" in step_of(docker(), "containers").parameters
    assert "TOOLKIT_URL" not in step_of(docker({"cloud": "sandbox"}), "containers").parameters


def test_a_guest_that_is_a_container_is_refused():
    with refused_with("incompatible", "software.docker", r"machine\.backend: qemu"):
        docker({"cloud": "sandbox", "backend": "nspawn"})


def test_a_hosts_docker_is_only_looked_at():
    plan = docker(HOST, shmSize="2GB", images="debian:13")
    step = step_of(plan, "containers")
    assert (step.script, step.as_root, step.probe[-1]) == ("host/check-docker.sh", False, "theirs")
    assert ("unused-key", "software.docker.shmSize") in codes(plan, "warning")
    assert ("limitation", "software.docker") in codes(plan, "info")


@pytest.mark.parametrize("image", ["--help", "a b", "me:hunter2@registry.example/a", "https://example.com/a", "A"])
def test_an_image_is_a_name_and_is_never_echoed(image):
    with refused_with("invalid-value", "software.docker.images") as refused:
        docker(images=[image])
    assert "hunter2" not in str(refused.value)


def test_an_image_follows_the_one_that_it_starts_from_and_a_new_image_reinstalls_nothing(tmp_path):
    (tmp_path / "a").write_text("FROM z:latest AS first\nFROM first\nCOPY x /\n")
    (tmp_path / "z").write_text("FROM debian:13\n")
    plan = docker(build={name: str(tmp_path / name) for name in "az"})
    assert [step.name for step in plan.steps][-3:] == ["image-z", "image-a", "verify"]
    assert ("missing-key", "software.docker.build.a") in codes(plan, "warning")
    assert hashes(plan)["containers"] == hashes(docker())["containers"]


@pytest.mark.parametrize(
    ("rules", "ignored", "kept"),
    [
        ("*.log", "a.log", "logs/a.log"),
        ("**/*.log", "a/b/c.log", "a.logs"),
        ("**/*.log", "c.log", "log"),
        ("/data/", "data/a/b", "src/data"),
        ("*\n!src", "other", "src/a.py"),
        ("*.md\n!R*.md\nRE.md", "RE.md", "RA.md"),
        ("# a\ntemp?\r\n", "temp1", "# a"),
        ("[^a-c].txt", "d.txt", "a.txt"),
    ],
)
def test_dockerignore_reads_as_docker_reads_it(rules, ignored, kept):
    assert (is_ignored(ignored, rules_of(rules)), is_ignored(kept, rules_of(rules))) == (True, False)


def test_the_same_files_pack_to_the_same_text(tmp_path):
    for name in ("data/big", "data/keep", ".git/config", "run.sh"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("#!/bin/sh")
    (tmp_path / ".dockerignore").write_text("data\n!data/keep\n")
    first = pack(tmp_path)
    os.utime(tmp_path / "run.sh", (1, 1))
    (tmp_path / "run.sh").chmod(0o600)
    assert pack(tmp_path) == first
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(first.text))) as archive:
        assert {one.name: one.mode for one in archive} == {".dockerignore": 0o644, "data/keep": 0o755, "run.sh": 0o755}


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("big", "x" * 1_000_001, "too-large"),
        (".env", "A=b", "insecure"),
        ("id", "-----BEGIN RSA PRIVATE KEY", "insecure"),
    ],
    ids=["large", "variables", "key"],
)
def test_what_does_not_belong_in_the_state_is_refused(tmp_path, name, text, code):
    (tmp_path / name).write_text(text)
    with pytest.raises(Invalid) as refused:
        pack(tmp_path)
    assert refused.value.code == code


def test_daemon_json_keeps_what_it_has_and_never_repeats_a_flag(load):
    merged = load("docker_config").merged
    theirs = {
        "default-shm-size": "1G",
        "exec-opts": ["a=b", "native.cgroupdriver=systemd"],
        "runtimes": {"nvidia": {"path": "/theirs"}},
    }
    once = merged(theirs, [], "8M", True, True)
    assert once == theirs | {"exec-opts": ["a=b", "native.cgroupdriver=cgroupfs"]} == merged(once, [], "8M", True, True)
    assert merged(theirs, [], "8M", False, False) == theirs | {"default-shm-size": "8M"}
    assert merged({}, ["--default-shm-size=1G", "--exec-opt", "a", "--add-runtime=b=c"], "8M", False, True) == {}


def verdict(probe, monkeypatch, mtu=1460, shm_kib=1 << 20, gpus=2, gpus_after_reload=2, ours=True):
    """With made-up answers of Docker's."""
    ran = []

    def run(*command):
        ran.append(command[-1])
        if command[-1] == "nvidia-smi -L":
            if not (seen := gpus_after_reload if "daemon-reload" in ran else gpus):
                raise probe.Fault("Failed to initialize NVML: Unknown Error")
            return "GPU 0: made up\n" * seen
        answers = {"Version": "29.0.0", "mtu": str(mtu), "mounts": f"shm /dev/shm tmpfs rw,size={shm_kib}k 0 0"}
        return next((answer for word, answer in answers.items() if word in command[-1]), "")

    monkeypatch.setattr(probe, "run", run)
    monkeypatch.setattr(probe, "machine_mtu", lambda: 1460)
    monkeypatch.setattr(probe, "container", lambda *_: contextlib.nullcontext("one"))
    return [status for status, _, _ in probe.checks(1 << 30 if ours else None, 2)], "daemon-reload" in ran


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ({"mtu": 1500}, "MTU 1500"),
        ({"shm_kib": 65536}, "64 MiB"),
        ({"gpus": 1}, "sees 1 GPUs, not 2"),
        ({"gpus_after_reload": 0}, "no GPU after systemctl daemon-reload"),
    ],
)
def test_the_probe_fails_on_each_fault(load, monkeypatch, fault, why):
    probe = load("container_probe")
    with pytest.raises(probe.Fault, match=why):
        verdict(probe, monkeypatch, **fault)


def test_the_probe_reloads_systemd_only_on_our_own_machine(load, monkeypatch):
    probe = load("container_probe")
    assert verdict(probe, monkeypatch) == (["passed", "passed"], True)
    assert verdict(probe, monkeypatch, mtu=1500, shm_kib=65536, ours=False) == (["not verified", "passed"], False)
