"""The sections of a stack file as types, for editors and type checkers. docs/stack-files.md explains each key.

A field of the type Input may be an Output. A test keeps the keys the same as those of `gpurig.spec`.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, Required, TypedDict

from pulumi import Input

# A number of gigabytes, or a text such as "100GB".
Size = int | str
# A number of minutes, or a text such as "2h".
Duration = int | str
Variables = Mapping[str, Input[str]]


class LoginArgs(TypedDict, total=False):
    address: str
    port: int
    user: str
    host_key: str


class ClusterHostArgs(LoginArgs, total=False):
    private_address: str


class ShieldedArgs(TypedDict, total=False):
    secure_boot: bool
    vtpm: bool
    integrity_monitoring: bool


class OsLoginArgs(TypedDict, total=False):
    email: Required[str]
    user: str


class ReservationArgs(TypedDict, total=False):
    name: Required[str]
    capacity_block: bool


class MachineArgs(LoginArgs, total=False):
    cloud: Required[Literal["gcp", "aws", "host", "sandbox"]]
    gpu: str | Sequence[str]
    type: str
    cpus: int
    memory: Size
    zones: Sequence[str]
    os: str
    image: str
    provisioning: Literal["standard", "spot", "flex-start", "reservation"]
    nodes: int
    hosts: Sequence[str | ClusterHostArgs]
    backend: Literal["auto", "qemu", "nspawn"]
    reservation: str | ReservationArgs
    max_run_duration: Duration
    labels: Input[Variables]
    tags: Sequence[str]
    shielded: ShieldedArgs
    service_account: Input[str]
    scopes: Sequence[str]
    os_login: str | OsLoginArgs
    instance_profile: Input[str]
    allow_reboot: bool
    allow_driver_change: bool
    sudo: bool
    folder: str


class DisksArgs(TypedDict, total=False):
    boot: Size
    data: Size
    type: str
    scratch: Size
    scratch_disposable: bool


class NetworkArgs(TypedDict, total=False):
    mtu: int
    ssh_from: Input[Sequence[Input[str]]]
    address_service: str
    ssh_keys: Input[Sequence[Input[str]]]
    subnet: Input[str]
    public_address: bool
    jump_host: str | LoginArgs
    tier: Literal["premium", "standard"]
    nic: Literal["gvnic", "virtio"]
    fabric: Literal["auto", "fast", "plain"]


class VersionArgs(TypedDict, total=False):
    version: str


class DriverArgs(VersionArgs, total=False):
    source: Literal["nvidia", "signed", "distro", "runfile", "preinstalled"]
    module: Literal["open", "proprietary"]
    url: Input[str]
    sha256: str


class CudaArgs(VersionArgs, total=False):
    source: Literal["conda-forge", "nvidia"]
    url: Input[str]
    sha256: str


class BuildArgs(TypedDict, total=False):
    repository: Input[str]
    revision: str
    patches: Sequence[str]
    tools: Sequence[str]
    packages: Sequence[str]
    env: Variables
    configure: Input[str]
    answers: Sequence[Input[str]]
    command: Input[str]
    into: str
    module: str
    minutes: Duration


class EnvironmentArgs(TypedDict, total=False):
    python: str
    packages: Sequence[str]
    requirements: str


class FrameworkArgs(VersionArgs, EnvironmentArgs, total=False):
    cuda: str
    use_cudnn: bool
    build: bool | BuildArgs


class FrameworksArgs(TypedDict, total=False):
    pytorch: str | FrameworkArgs
    tensorflow: str | FrameworkArgs
    jax: str | FrameworkArgs
    exla: str | FrameworkArgs
    theano: str | FrameworkArgs


class ProjectArgs(TypedDict, total=False):
    path: str
    extras: Sequence[str]
    groups: Sequence[str]
    python: str


class ImageArgs(TypedDict, total=False):
    dockerfile: Required[str]
    context: str
    args: Variables
    minutes: Duration


class DockerArgs(TypedDict, total=False):
    source: Literal["docker", "distro"]
    shm_size: Size
    images: Sequence[str]
    build: Mapping[str, ImageArgs]


class SoftwareArgs(TypedDict, total=False):
    driver: str | DriverArgs
    cuda: str | CudaArgs
    cudnn: str | VersionArgs
    frameworks: FrameworksArgs
    environments: Mapping[str, EnvironmentArgs]
    project: str | ProjectArgs
    tools: Sequence[str]
    livebook: bool
    docker: bool | DockerArgs
    builds: Mapping[str, BuildArgs]


class StepArgs(TypedDict, total=False):
    run: Input[str]
    script: str
    after: Sequence[str]
    root: bool
    minutes: Duration
    env: Variables


class BucketArgs(TypedDict, total=False):
    url: Required[Input[str]]
    writable: bool


class ServiceArgs(TypedDict, total=False):
    run: Required[str | Sequence[str]]
    port: Required[int]
    health: str
    env: Variables
    environment: str
    workdir: str
    minutes: Duration


class LimitsArgs(TypedDict, total=False):
    hourly_cost: float
    idle_stop: Duration


class MirrorsArgs(TypedDict, total=False):
    pypi: Input[str]
    pytorch: Input[str]
    conda: Input[str]
    hex: Input[str]
    github: Input[str]
    nvidia: Input[str]
    nvidia_keyring_sha256: Input[str]
    docker: Input[str]
    docker_key: Input[str]
    container_toolkit: Input[str]
    container_toolkit_key: Input[str]
    ca_certificates: Sequence[Input[str]]


class SetupArgs(TypedDict, total=False):
    """The sections that say what is on a machine, wherever it is."""

    software: SoftwareArgs
    steps: Mapping[str, Input[str] | StepArgs]
    env: Input[Variables]
    secrets: Input[Variables]
    services: Mapping[str, ServiceArgs]
    mirrors: MirrorsArgs
    ignore_rules: Sequence[str]


class GpuMachineArgs(SetupArgs, total=False):
    machine: MachineArgs
    disks: DisksArgs
    network: NetworkArgs
    buckets: Mapping[str, Input[str] | BucketArgs]
    limits: LimitsArgs
