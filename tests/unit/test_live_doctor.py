"""The checks, on facts that no guest can show: GPUs, Secure Boot, Xid errors, NVSwitch."""

import copy
from unittest.mock import Mock

import pytest
from support.plans import refused_with

from gpurig.cli import live_doctor
from gpurig.doctor.live.case import Case, Stack
from gpurig.doctor.live.checks import run_checks
from gpurig.doctor.live.facts import Facts
from gpurig.doctor.live.repairs import Repair, plan_repair

GB = 1 << 30
KERNEL, NEWER, DRIVER = "6.1.0-9-cloud-amd64", "6.1.0-10-cloud-amd64", "580.126.20"
MODULE = {"path": "/lib/modules/nvidia.ko", "version": DRIVER, "signed": False}
META = {"name": "linux-image-cloud-amd64", "held": True, "depends": f"linux-image-{KERNEL} (= 6.1.27-1)"}
NO_ANSWER = {"driver.smi_status": 9, "driver.smi": "NVIDIA-SMI has failed", "driver.loaded": ""}


def library(name, version, folder="/usr/lib", through="ldconfig", **more):
    return {"name": name, "path": f"{folder}/{name}", "version": version, "through": through, **more}


def view(*found, **variables):
    one = {"variables": variables, "found": [*found, library("libnvidia-ml.so.1", DRIVER)]}
    return {"reach.views": {"login": one, "command": one}}


def environment(python="3.12", torch_cuda="", **packages):
    one = {"prefix": "/srv/env", "python": python, "packages": packages, "torch_cuda": torch_cuda}
    return {"environments": [one], **view(PATH="/srv/env/bin")}


def driver_of(version):
    libraries = {"variables": {"PATH": "/srv/env/bin"}, "found": [library("libcuda.so.1", version)]}
    return {"driver.loaded": version, "reach.views": {"login": libraries}}


HEALTHY = {
    "system": {"kernel": KERNEL, "memory": 32 * GB, "memory_free": 20 * GB},
    "bus": {"gpus": [{"address": "0000:00:04.0", "driver": "nvidia"}]},
    "driver": {"smi_status": 0, "smi": "Tesla T4, 3, 15360\n", "loaded": DRIVER},
    "boot": {"installed": [KERNEL], "kernels": {KERNEL: {"module": MODULE, "headers": True}}, "dkms": ["nvidia"]},
    "packages": [META, {"name": "libcuda1", "version": f"{DRIVER}-1", "held": True}],
    "disks": [{"mount": "/", "size": 50 * GB, "free": 20 * GB, "places": ["/"]}],
    "network": {"interface": "ens4", "mtu": 1460},
    "reach": {"views": view()["reach.views"]},
}
JOBS = {
    name: {"step": name, "hash": name, "script": f"steps/{name}.sh", "parameters": parameters}
    for name, parameters in {
        "mtu": {"MTU": "1460"},
        "prepare": {},
        "driver": {"SOURCE": "nvidia", "VERSION": "580", "GPUS": "1"},
        "verify": {"GPUS": "1", "STEPS": "mtu prepare driver"},
    }.items()
}
OURS = {"records": {name: {"hash": name} for name in JOBS}, "driver_packages": ["libcuda1"]}
NEW_KERNEL = {"boot.installed": [NEWER, KERNEL]}
UPDATED = {"driver.loaded": "580.65.06", "driver.smi_status": 18, "driver.smi": "Driver/library version mismatch"}
LOOSE = {"packages": [META, {"name": "libcuda1", "version": f"{DRIVER}-1"}]}


def case_of(changes, stack=None):
    facts = copy.deepcopy(HEALTHY | ({"installations": [OURS]} if stack else {}))
    for path, value in changes.items():
        part, _, key = path.partition(".")
        facts[part] = facts[part] | {key: value} if key else value
    return Case(Facts.model_validate(facts), stack)


def stack_of(jobs=JOBS, **more):
    return Stack("lab", "up lab", jobs, **{"planned": {name: name for name in jobs}} | more)


def found(changes, stack=None):
    return [f"{fault.cause} {fault.severity}" for fault in run_checks(case_of(changes, stack)).faults]


def repair_of(changes, busy="", **stack):
    case = case_of(changes, stack_of(**stack))
    return plan_repair(case, run_checks(case).faults, busy)


def status(changes, name, stack=None):
    return next(check.status for check in run_checks(case_of(changes, stack)).checks if check.name == name)


@pytest.mark.parametrize("stack", [None, stack_of()])
def test_a_healthy_machine_has_no_finding(stack):
    assert found({}, stack) == []


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_kernel_without_its_signed_module_needs_that_package_and_no_headers(is_ours):
    name = "linux-modules-nvidia-580-server-open"
    jobs = JOBS | {"driver": JOBS["driver"] | {"parameters": {"SOURCE": "signed", "SIGNED_MODULE": name}}}
    packages = [META] if is_ours else [META, {"name": f"{name}-{KERNEL}", "held": True}]
    case = case_of(NEW_KERNEL | {"boot.dkms": [], "packages": packages}, stack_of(jobs) if is_ours else None)
    [fault] = run_checks(case).faults
    assert (fault.cause, fault.steps) == ("kernel-updated-module-missing", ("driver",) * is_ours)
    assert f"{name}-{NEWER}" in fault.fix and "dkms" not in fault.fix + fault.confirm


SWITCH = {"bus.switches": 6, "bus.fabric": {"state": "active", "version": DRIVER}}
DOCKER = {"toolkit": True, "config": {"mtu": 1460, "exec-opts": ["native.cgroupdriver=cgroupfs"]}}
XID = "[ 99.1] NVRM: Xid (PCI:0000:00:04): "
NVCC = {"name": "nvcc", "path": "/usr/local/cuda/bin/nvcc"}
OLD_CUDNN = library("libcudnn.so.7", "7.6.5")


@pytest.mark.parametrize(
    ("changes", "first"),
    [
        ({"bus.gpus": [], **NO_ANSWER}, "gpu-not-visible error"),
        ({"bus.gpus": [{"address": "0", "driver": "nouveau"}], **NO_ANSWER}, "nouveau-loaded error"),
        ({"boot.kernels": {KERNEL: {"module": MODULE, "nouveau": True}}}, "nouveau-loaded warning"),
        ({"boot.secure_boot": True, **NO_ANSWER}, "secure-boot-unsigned-module error"),
        (UPDATED, "driver-library-mismatch error"),
        (view(library("libcuda.so.1", "1", "/usr/local/cuda/lib64/stubs")), "driver-library-mismatch error"),
        (NEW_KERNEL, "kernel-updated-module-missing error"),
        ({"system.kernel": "6.1.0-8-cloud-amd64", **NO_ANSWER}, "kernel-updated-module-missing error"),
        (NO_ANSWER, "driver-not-loaded error"),
        ({"driver": {}, "boot": {}, "reach": {}}, "driver-not-installed error"),
        ({"driver.smi_status": None, "driver.smi": ""}, "gpu-hardware-fault error"),
        ({"kernel_log": [XID + "79, pid=0, GPU has fallen off the bus."]}, "gpu-hardware-fault error"),
        ({"kernel_log": [XID + "31, pid=812, name=python, Ch 00000008"]}, "gpu-program-fault warning"),
        ({"kernel_log": ["Out of memory: Killed process 812 (python)"]}, "host-out-of-memory warning"),
        (SWITCH | {"bus.fabric": {"state": "inactive"}}, "fabric-manager error"),
        (SWITCH | {"packages": [{"name": "nvidia-fabricmanager", "version": "580.65.06-1"}]}, "fabric-manager error"),
        (LOOSE, "hold-missing info"),
        ({"packages": [META | {"held": False}, {"name": "unattended-upgrades"}]}, "hold-missing warning"),
        (view(CUDA_VISIBLE_DEVICES=""), "gpu-not-visible warning"),
        (view(library("libcudnn.so.9", "9.1.0", parts=["libcudnn_ops.so.9"])), "cuda-library-missing error"),
        (view(NVCC | {"version": "9.0"}), "gpu-arch-unsupported warning"),
        (environment(torch="2.11.0", torch_cuda="13.0") | driver_of("550.163.01"), "driver-too-old error"),
        (
            environment(torch="2.11.0+cu128", torch_cuda="12.8") | {"driver.smi": "Tesla V100-SXM2-16GB, 0, 16384"},
            "gpu-arch-unsupported error",
        ),
        (environment(torch="2.11.0+cpu"), "cpu-only-build warning"),
        (environment(jax="0.6.2", jaxlib="0.6.2"), "cpu-only-build warning"),
        (environment(tensorflow="2.12.0"), "cuda-library-missing error"),
        (
            environment(tensorflow="2.18.0", nvidia_cuda_runtime_cu12="12.5.82", nvidia_cudnn_cu12="8.9.7.29"),
            "cudnn-version-mismatch error",
        ),
        (
            environment(theano="1.0.4", pygpu="0.6.9") | view(library("libcudart.so.10.2", "10.2.89"), OLD_CUDNN),
            "theano-pygpu-mismatch warning",
        ),
        ({"docker": DOCKER | {"toolkit": False}}, "container-toolkit-missing warning"),
        ({"docker": DOCKER | {"config": {"exec-opts": ["cgroupfs"]}}}, "docker-mtu error"),
        ({"docker": DOCKER | {"mtu_flag": 9000}}, "docker-mtu error"),
        ({"docker": DOCKER | {"config": None, "invalid": "line 3"}}, "docker-config-invalid error"),
        ({"disks": [{"mount": "/", "size": 50 * GB, "free": GB >> 4}]}, "disk-full error"),
        ({"disks": [{"mount": "/", "size": 50 * GB, "free": 3 * GB}]}, "disk-full warning"),
        ({"disks": [{"mount": "/", "size": 50 * GB, "free": 30 * GB, "free_inodes": 0}]}, "disk-full error"),
        ({"system.memory_free": GB >> 3}, "host-out-of-memory warning"),
    ],
)
def test_the_cause_comes_first(changes, first):
    assert found(changes)[0] == first


@pytest.mark.parametrize(
    "changes",
    [
        SWITCH,
        {"boot.secure_boot": True},
        NEW_KERNEL | {"boot.grub_entry": f"gnulinux-advanced-1f>gnulinux-{KERNEL}-advanced-1f"},
        NEW_KERNEL | {"boot.grub_menu": [KERNEL, NEWER]},
        {"bus.gpus": [{"address": "0", "driver": "nvidia"}, {"address": "1", "driver": "vfio-pci"}]},
        {"bus.gpus": [], "system.container": True},
        {"kernel_log": ["nvidia: module verification failed: signature and/or required key missing - tainting kernel"]},
        view(library("libcuda.so.1", "590.48.01", "/usr/local/cuda/compat", "LD_LIBRARY_PATH")),
        environment(torch="2.7.1+cu126", torch_cuda="12.6", nvidia_cudnn_cu12="9.5.1.17"),
        environment(jax="0.12.1", jax_cuda13_plugin="0.12.1", nvidia_cuda_runtime="13.0.9", nvidia_cudnn_cu13="9.14.0"),
        {"docker": DOCKER, "network.bridges": {"docker0": 1500}},
        {"disks": [{"mount": "/boot", "size": GB >> 1, "free": GB >> 2}]},
    ],
)
def test_what_is_unusual_but_sound_is_no_finding(changes):
    assert found(changes) == []


def test_a_machine_that_is_declared_to_have_no_gpu_needs_none():
    jobs = JOBS | {"verify": JOBS["verify"] | {"parameters": {"GPUS": "0"}}}
    assert found({"bus.gpus": [], **NO_ANSWER}, stack_of(jobs)) == []
    assert found({"bus.gpus": [], **NO_ANSWER}, stack_of()) == ["gpu-hardware-fault error"]


def test_a_broken_rule_is_an_error_only_in_what_was_planned_and_not_set_aside():
    def on_an_old_driver(name, **stack):
        changes = environment(torch="2.11.0", torch_cuda="13.0") | driver_of("550.163.01")
        return found(changes | {"installations": [OURS | {"environments": {name: "/srv/env"}}]}, stack_of(**stack))

    assert on_an_old_driver("pytorch") == ["driver-too-old error"]
    assert on_an_old_driver("scratch") == ["driver-too-old warning"]
    assert on_an_old_driver("pytorch", ignored_rules=("driver-cuda",)) == ["driver-too-old info"]


def test_what_was_not_seen_is_not_passed():
    assert status({}, "kernel-log") == "passed"
    assert status({"unseen": {"kernel_log": "it may not be read"}}, "kernel-log") == "not checked"
    assert status({"boot.secure_boot": None}, "secure-boot") == "not checked"
    assert status({"packages": None}, "holds") == "not checked"
    assert status(environment(torch="9.0.0", torch_cuda="19.0"), "environments") == "partly checked"
    assert status({}, "steps", stack_of(planned="machine.gpu: Unknown")) == "partly checked"


def test_a_failed_step_is_explained_from_its_log():
    failed = {"hash": "driver", "status": "failed", "cause": "status 1", "log": "write: No space left on device"}
    changes = {"installations": [OURS | {"records": OURS["records"] | {"driver": failed}}]}
    assert found(changes, stack_of()) == ["disk-full error", "step-failed error"]


def test_an_edit_of_the_file_is_told_and_not_applied():
    planned = dict.fromkeys(JOBS, "edited")
    assert found({}, stack_of(planned=planned)) == ["pending-changes info"]
    assert repair_of({}, planned=planned).is_empty


def test_a_fix_reruns_the_steps_concerned_in_order_and_then_verify():
    assert repair_of(NEW_KERNEL | {"network.mtu": 1500}).steps == ("mtu", "driver", "verify")


def test_a_job_holds_off_all_but_the_holds():
    for repair in (
        repair_of(NEW_KERNEL | LOOSE, busy="job 3 is running"),
        repair_of(NEW_KERNEL | LOOSE | {"driver.processes": ["812"]}),
    ):
        assert (repair.commands, repair.steps) == (("sudo -n apt-mark hold libcuda1",), ())
        assert "could disturb" in repair.withheld[0]


def test_no_reboot_into_a_kernel_without_a_module():
    assert repair_of(UPDATED).reboot
    assert not repair_of(UPDATED | NEW_KERNEL).reboot
    nouveau = {"driver.nouveau_loaded": True, **NO_ANSWER}
    assert repair_of(nouveau).step_reboots
    assert repair_of(nouveau | NEW_KERNEL).steps == ("driver", "verify")


def test_a_host_is_rebooted_and_its_driver_touched_only_if_the_stack_allows():
    strict = {"is_host": True, "allow_reboot": False, "allow_driver_change": False}
    for changes, key in ((UPDATED, "allowReboot"), (NEW_KERNEL, "allowDriverChange"), (LOOSE, "allowDriverChange")):
        repair = repair_of(changes, **strict)
        assert repair.is_empty and key in repair.withheld[0]


def test_a_step_that_another_run_has_changed_or_is_running_is_left_alone():
    for record in ({"hash": "other"}, {"hash": "driver", "status": "running"}):
        installation = OURS | {"records": OURS["records"] | {"driver": record}}
        assert repair_of(NEW_KERNEL | {"installations": [installation]}).is_empty


def test_an_upgrade_that_has_not_ended_is_named_and_left_to_finish():
    changes = LOOSE | {"installations": [OURS | {"upgrade": "installing"}]}
    assert "upgrade-unfinished warning" in found(changes, stack_of())
    assert repair_of(changes).is_empty


def test_a_full_disk_costs_only_our_caches_and_stops_the_steps_otherwise():
    disk = {"mount": "/", "size": 50 * GB, "free": 0, "places": ["/"]}
    caches = {"/opt/gpurig/cache/uv": GB, "/home/ada/.gpurig/other/cache/uv": GB}
    assert repair_of({"disks": [disk | {"caches": caches}]}).commands == (
        "sudo -n rm -rf --one-file-system -- /opt/gpurig/cache/uv",
    )
    assert "no room on /" in repair_of(NEW_KERNEL | {"disks": [disk]}).withheld[0]


def test_a_job_that_started_during_the_question_holds_off_a_bare_reboot(monkeypatch):
    monkeypatch.setattr("gpurig.doctor.live.repairs.plan_repair", lambda *_: Repair((), True, (), False, ()))
    monkeypatch.setattr("gpurig.doctor.live.apply_repairs.busy_reason", lambda *_: "job 1 is running")
    monkeypatch.setattr("gpurig.doctor.live.apply_repairs.apply_repair", lambda *_: pytest.fail("it rebooted"))
    monkeypatch.setattr("typer.confirm", lambda *_, **__: True)
    with refused_with("busy", "--fix", "job 1"):
        live_doctor._fix(Mock(), Mock(), Mock(machine={"access": {}}), Mock(faults=[]), Mock(fields={}), ask=True)


@pytest.mark.parametrize(("only_services", "causes"), [(True, []), (False, ["gpu-out-of-memory"])])
def test_a_service_may_fill_the_gpu(only_services, causes):
    full = {"driver.smi": "Tesla T4, 14400, 15360", "driver.processes": ["812"], "driver.only_services": only_services}
    verdict = run_checks(case_of(full, stack_of()))
    assert [fault.cause for fault in verdict.faults] == causes
    assert next(check.status for check in verdict.checks if check.name == "memory") == "passed"
