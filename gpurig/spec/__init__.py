"""The models of a stack file. They check only its form; the planner decides whether it can work."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PlainValidator, PrivateAttr, ValidationInfo, field_validator

from gpurig.base.names import MAX_NODES
from gpurig.base.secret import Secret
from gpurig.catalog.models.nvidia import ModuleFlavour
from gpurig.catalog.names import os_name
from gpurig.spec.base import ByName, Section, Switch, Versioned
from gpurig.spec.buckets import Buckets
from gpurig.spec.builds import Build, Tools, UserStep
from gpurig.spec.containers import Docker
from gpurig.spec.disks import Disks
from gpurig.spec.environments import Environment, Frameworks, Project, Resolved
from gpurig.spec.gke import Gke
from gpurig.spec.gpus import Gpu, GpuChoice, GpuRequest
from gpurig.spec.limits import Limits
from gpurig.spec.mirrors import Mirrors
from gpurig.spec.other_clouds import ANY_OTHER, advice_for
from gpurig.spec.services import Service
from gpurig.spec.values import (
    AnyCase,
    CloudName,
    Email,
    Folder,
    Gigabytes,
    HostName,
    Invalid,
    Labels,
    Minutes,
    OneOrMany,
    OneOrManyLines,
    PublicKey,
    Sha256,
    SshSource,
    Url,
    UserName,
    Word,
)
from gpurig.spec.variables import Variables

DriverSource = Literal["nvidia", "signed", "distro", "runfile", "preinstalled"]
Backend = Literal["auto", "qemu", "nspawn"]


def _ipv4(value: Any) -> str:
    try:
        return str(ipaddress.IPv4Address(str(value).strip()))
    except ValueError:
        raise Invalid(f"{value!r} is not an IPv4 address.", "Write one such as 10.0.0.2.") from None


Ipv4Address = Annotated[str, PlainValidator(_ipv4, json_schema_input_type=str)]


class Login(Section):
    """A machine that is reached with OpenSSH. Omitted values come from ~/.ssh/config and known_hosts."""

    address: HostName | None = Field(None, description="A host name, an ssh alias, an address, or USER@HOST:PORT")
    port: int | None = Field(None, ge=1, le=65535)
    user: UserName | None = None
    host_key: PublicKey | None = None

    @classmethod
    def _expand_short_forms(cls, section: dict[str, Any]) -> dict[str, Any]:
        pattern = r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<v6>.+)\]|(?P<address>[^:]+))(?::(?P<port>[0-9]+))?"
        if not (found := re.fullmatch(pattern, str(section.get("address", "")).strip())):
            return section
        embedded = {key: found[key] for key in ("user", "port") if found[key]}
        if twice := [key for key in embedded if str(section.get(key, embedded[key])) != embedded[key]]:
            raise Invalid(f"The {twice[0]} is given twice, once within address.", "Keep one of them.")
        return section | embedded | {"address": found["v6"] or found["address"]}


class JumpHost(Login):
    shorthand = "address"
    address: HostName


class ClusterHost(JumpHost):
    private_address: Ipv4Address | None = Field(None, description="Its address in the cluster, if SSH uses another")


class Shielded(Section):
    secure_boot: bool = False
    vtpm: bool = True
    integrity_monitoring: bool = True


class OsLogin(Section):
    shorthand = "email"
    email: Email
    user: UserName | None = Field(None, description="The POSIX user name, if not derived from the e-mail address")


class Reservation(Section):
    shorthand = "name"
    name: CloudName = Field(description="The reservation's name on GCP, or its id on AWS")
    capacity_block: bool = False


def _known_cloud(name: Any, info: ValidationInfo) -> str:
    """Returns the name if it is a known cloud. The registry is in a higher layer, so `parse_spec` passes it in."""
    *others, last = known = list(info.context["clouds"]) if info.context else [name]
    if name in (*known, *(info.context or {}).get("unlisted", ())):
        return str(name)
    fix = advice_for(str(name)) or f"Write {', '.join(map(repr, others))} or {last!r}. {ANY_OTHER}"
    raise Invalid(f"{name!r} is not supported.", fix)


class Machine(Login):
    cloud: Annotated[str, PlainValidator(_known_cloud), AnyCase]
    gpu: GpuRequest | None = Field(
        None, description="MODEL[:COUNT], the least memory as in 24GB+, a list in order of preference, or none"
    )
    type: Word | None = Field(None, description="The machine type; by default the cheapest that fits")
    cpus: int | None = Field(None, ge=1)
    memory: Gigabytes | None = None
    zones: Annotated[tuple[Word, ...], OneOrMany] = Field((), description="Zones or regions, in order of preference")
    os: Annotated[str, AfterValidator(os_name)] = "debian-12"
    image: str | None = Field(
        None, description="plain, accelerator, deep-learning, or the name of an image, image family, AMI or baked image"
    )
    provisioning: Annotated[Literal["standard", "spot", "flex-start", "reservation"], AnyCase] = "standard"
    nodes: int = Field(1, ge=1, le=MAX_NODES)
    hosts: Annotated[tuple[ClusterHost, ...], OneOrMany] = Field(
        (), max_length=MAX_NODES, description="A cluster of existing hosts, instead of address. The first is the head"
    )
    backend: Annotated[Backend, AnyCase] = Field("auto", description="Runs a sandbox or rehearsal as a VM or container")
    reservation: Reservation | None = None
    max_run_duration: Minutes | None = Field(None, description="How long a flex-start VM may run; at most 7d")
    labels: Labels = Field({}, description="GCP's labels, or AWS's tags")
    tags: Annotated[tuple[Word, ...], OneOrMany] = Field((), description="GCP's network tags")
    shielded: Shielded | None = None
    service_account: Email | None = None
    scopes: Annotated[tuple[Word, ...], OneOrMany] = ()
    os_login: OsLogin | None = None
    instance_profile: CloudName | None = None
    allow_reboot: bool = False
    allow_driver_change: bool = False
    sudo: bool = Field(True, description="Whether to use sudo on an existing host, if it needs no password")
    folder: Folder | None = Field(None, description="On an existing host, the folder to install under")

    @property
    def one_gpu(self) -> Gpu | None:
        """Returns `gpu` within the planner, which first replaces a choice with a single GPU."""
        assert not isinstance(self.gpu, GpuChoice)
        return self.gpu

    @field_validator("tags", mode="before")
    @classmethod
    def _reject_labels(cls, tags: Any) -> Any:
        if isinstance(tags, Mapping):
            raise Invalid("These are GCP's network tags, a list.", "Put keys with values under machine.labels.")
        return tags


class Network(Section):
    mtu: int = 1460
    ssh_from: Annotated[tuple[SshSource, ...], OneOrMany] = Field(("auto",), min_length=1)
    address_service: Url | None = None
    ssh_keys: Annotated[tuple[PublicKey, ...], OneOrManyLines] = Field((), description="Colleagues' public keys")
    subnet: CloudName | None = Field(None, description="An existing subnet to use instead of a new network")
    public_address: bool = True
    jump_host: JumpHost | None = None
    tier: Annotated[Literal["premium", "standard"], AnyCase] | None = None
    nic: Annotated[Literal["gvnic", "virtio"], AnyCase] | None = None
    fabric: Annotated[Literal["auto", "fast", "plain"], AnyCase] = Field(
        "auto", description="fast uses compact placement, jumbo frames and extra NICs; auto does so in a new cluster"
    )


class Driver(Versioned):
    source: Annotated[DriverSource, AnyCase] = Field(
        "nvidia", description="If left out, `signed` wherever Ubuntu is known to have a signed module"
    )
    module: Annotated[ModuleFlavour, AnyCase] | None = None
    url: Url | None = None
    sha256: Sha256 | None = None

    @property
    def source_is_left_out(self) -> bool:
        return "source" not in self.model_fields_set

    @classmethod
    def _expand_short_forms(cls, section: dict[str, Any]) -> dict[str, Any]:
        """Accepts `driver: preinstalled`, because a plan shows this source instead of a version."""
        return {"source": "preinstalled"} if section == {"version": "preinstalled"} else section


class Cuda(Versioned):
    source: Annotated[Literal["conda-forge", "nvidia"], AnyCase] = "conda-forge"
    url: Url | None = Field(None, description="The URL of your own copy of NVIDIA's installer")
    sha256: Sha256 | None = Field(None, description="The installer's checksum, if it differs from the catalog's")


class Software(Section):
    driver: Driver = Driver.model_construct()
    cuda: Cuda = Cuda.model_construct()
    cudnn: Versioned = Versioned.model_construct()
    frameworks: Frameworks = Frameworks.model_construct()
    environments: Annotated[dict[str, Environment], ByName] = Field({}, description="More Python environments")
    project: Project | None = Field(None, description="Your own project, which is installed as its files describe")
    tools: Tools = Field((), description="Programs from conda-forge, such as ffmpeg")
    livebook: bool = False
    docker: Annotated[Docker | None, Switch] = None
    builds: Annotated[dict[str, Build], ByName] = Field({}, description="Wheels to build from source, by name")


class Rehearsal(Section):
    """The section that `gpurig rehearse` adds to its own copy of a stack file."""

    ssh_port: int
    skip: tuple[str, ...] = ()
    # Drops the settings that a guest cannot reproduce: another operating system, an image, OS Login and a jump host.
    as_guest: bool = False


class Spec(Section):
    machine: Machine
    disks: Disks = Disks.model_construct()
    network: Network = Network.model_construct()
    software: Software = Software.model_construct()
    steps: Annotated[dict[str, UserStep], ByName] = Field({}, description="Your own set-up scripts, by name")
    env: Variables = Field({}, description="Variables for jobs, services, containers and your own steps")
    secrets: Variables = Field({}, description="The same, with values set by `pulumi config set --secret --path`")
    buckets: Buckets = Field({}, description="GCS or S3 buckets to mount, by folder")
    services: Annotated[dict[str, Service], ByName] = Field({}, description="Commands to keep running, by name")
    gke: Gke = Gke.model_construct()
    limits: Limits = Limits.model_construct()
    mirrors: Mirrors = Mirrors.model_construct()
    ignore_rules: Annotated[tuple[Word, ...], OneOrMany] = Field((), description="Compatibility rules to ignore")
    rehearsal: Rehearsal | None = None
    _secrets: Mapping[str, Secret] = PrivateAttr(default_factory=dict)
    _resolved: Mapping[str, Resolved] = PrivateAttr(default_factory=dict)

    @property
    def marked_secrets(self) -> Mapping[str, Secret]:
        """Returns the secrets, keyed by their markers."""
        return self._secrets

    def with_secrets(self, secrets: Mapping[str, Secret]) -> "Spec":
        spec = self.model_copy()
        spec._secrets = secrets
        return spec

    @property
    def resolved(self) -> Mapping[str, Resolved]:
        """Returns what the package indexes gave, by step. It is empty unless a lock is being made."""
        return self._resolved

    def with_resolved(self, resolved: Mapping[str, Resolved]) -> "Spec":
        spec = self.model_copy()
        spec._resolved = resolved
        return spec
