"""Messages about drivers, packages, containers and clouds. The lines are made up, in each tool's format."""

import pytest

from gpurig.doctor.log import diagnose

SMI = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
NO_LOAD = "ERROR: Unable to load the kernel module 'nvidia.ko'.\n"
KBUILD = "\nmake[2]: *** [scripts/Makefile.build:9: nvidia/nv.o] Error 1"
CC_WARNING = "Warning: Compiler version check failed:\n*** Failed CC version check. ***\n"
FULL = "OSError: [Errno 28] No space left on device"
UNSIGNED = "\nE: The repository 'http://example.org stable InRelease' is not signed."
STALLED = "E: Failed to fetch http://example.org/a.deb  Connection timed out [IP: 192.0.2.1 80]"
NO_DRIVER = "OSError: libnvidia-ml.so.1: cannot open shared object file: No such file or directory"

FAILURES = [
    ("apt-lock", "System management is locked by the application with pid 7 (zypper)."),
    ("cloud-quota", "Not enough quota available for Standard_NC6s_v3. Current usage/limit: 0/0."),
    ("cloud-quota", "Failed to acquire resources in us-east1-b\nQuota 'NVIDIA_L4_GPUS' exceeded. Limit: 0.0"),
    ("cloud-stockout", "code: 8 message: Resources are insufficient in region: europe-west4"),
    ("container-cgroup-device-loss", "[AVHWDeviceContext @ 0x1] cu->cuInit(0) failed -> CUDA_ERROR_NO_DEVICE"),
    ("container-shm-too-small", f'File "/usr/lib/python3/multiprocessing/heap.py", line 9\n{FULL}'),
    ("container-toolkit-missing", f"$ docker run --rm app\n{NO_DRIVER}"),
    ("container-toolkit-missing", 'pods "a" is forbidden: pod rejected: RuntimeClass "nvidia" not found'),
    ("disk-full", f'File "/usr/lib/python3/shutil.py", line 9\n{FULL}'),
    ("disk-full", f"W: GPG error: http://example.org: At least one invalid signature was encountered.{UNSIGNED}"),
    ("disk-full", "/dev/loop0 9M 9M 0 100% /snap/a/1\n/dev/root 9G 9G 0 100% /\n"),
    ("docker-mtu", f"{STALLED}\nThe command '/bin/sh -c apt-get update' returned a non-zero code: 100"),
    ("network-unreachable", STALLED),
    ("driver-library-mismatch", "nvidia_uvm: Unknown symbol nvUvmInterfaceRegisterGpu (err -2)"),
    ("driver-package-conflict", ":: installing nvidia-utils (2-1) breaks dependency 'nvidia-utils=1' required by a"),
    ("fabric-manager", "E: Version '570.1-1' for 'nvidia-fabricmanager-570' was not found"),
    ("fabric-manager", "failed with error: [NV_WARN_NOTHING_TO_DO]\nError 802: system not yet initialized"),
    ("gcp-maintenance-policy", "Error 400: the maintenance policy of this type must be set to TERMINATE"),
    ("gpu-hardware-fault", "nvidia 0000:01:00.0: AER: can't recover (no error_detected callback)"),
    ("gpu-program-fault", "NVRM: Xid (PCI:0000:01:00): 31, pid=1248, name=python, Ch 00000008"),
    ("host-out-of-memory", "nvcc error   : 'cicc' died due to signal 9 (Kill signal)"),
    ("kernel-compiler-mismatch", f"clang: error: unknown argument: '-fsome-new-flag'{KBUILD}"),
    ("kernel-compiler-mismatch", CC_WARNING + KBUILD),
    ("kernel-extra-modules-missing", NO_LOAD + "-> Kernel module load error: No such file or directory"),
    ("kernel-headers-missing", "No package matching 'linux-headers-6.1.0-9-amd64' is available"),
    ("kernel-too-new-for-driver", f"{CC_WARNING}nv.c:1:1: error: call to undeclared function 'f'{KBUILD}"),
    ("kernel-updated-module-missing", "Kernel driver in use: nouveau\nmodprobe: FATAL: Module nvidia not found."),
    ("nccl-network-interface", "The client socket has failed to connect to any network address of (a, 29500)."),
    ("nouveau-loaded", SMI + "[ 2.1] nouveau 0000:00:04.0: NVIDIA TU104 (164000a1)"),
    ("repo-signing-key", "Import of key(s) didn't help, wrong key(s)?"),
    ("secure-boot-unsigned-module", NO_LOAD + "-> Kernel module load error: Operation not permitted"),
    ("wrong-module-flavour", "No devices were found\nVGA controller: NVIDIA Corporation GB202 [GeForce RTX 5090]"),
]
HEALTHY = [
    "secureboot: Secure boot enabled\nKernel is locked down from EFI Secure Boot mode\nx2apic: not supported",
    "Package 'linux-headers-6.1.0-9-amd64' is not installed, so not removed",
    "Unpacking nvidia-driver-570 (570.1-1) ...\nSetting up nvidia-fabricmanager-570 (570.1-1) ...",
    "Started NVIDIA fabric manager service.\nSuccessfully configured all the available NVSwitches",
    "Reset Required : No\nPending Page Blacklist : No\nDRAM Uncorrectable : 0\nSRAM Threshold Exceeded : No",
    "Kernel driver in use: nvidia\nKernel modules: nvidiafb, nouveau, nvidia_drm, nvidia",
    "Runtimes: nvidia runc\nDefault Runtime: nvidia\nCgroup Driver: systemd",
    "$ docker inspect -f '{{.State.OOMKilled}}' app\nfalse",
    "DiskPressure False KubeletHasNoDiskPressure\nTolerations: node.kubernetes.io/disk-pressure:NoSchedule",
    "/dev/loop0 9M 9M 0 100% /snap/a/1\nshm 64M 0 64M 0% /dev/shm",
    "0% [Waiting for headers]\nHit:1 http://example.org stable InRelease\nReading package lists... Done",
    "scheduling:\n  onHostMaintenance: TERMINATE\n  preemptible: false",
]


@pytest.mark.parametrize(("cause", "log"), FAILURES)
def test_the_cause_comes_first(cause, log):
    first = diagnose(log)[0]
    assert (first.cause, first.severity) == (cause, "error")


@pytest.mark.parametrize("log", HEALTHY)
def test_healthy_output_gives_no_error(log):
    assert [finding for finding in diagnose(log) if finding.severity == "error"] == []


def test_a_bridge_with_a_larger_mtu_is_only_a_warning():
    log = (
        "2: ens4: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1460\n3: docker0: <NO-CARRIER,BROADCAST,MULTICAST,UP> mtu 1500"
    )
    assert [(finding.cause, finding.severity) for finding in diagnose(log)] == [("docker-mtu", "warning")]
