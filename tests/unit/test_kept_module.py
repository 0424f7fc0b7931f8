"""Who may give a kernel module, what waits for its copy, and the deployer's cache."""

import hashlib
import subprocess
from contextlib import contextmanager

import pytest
from support.plans import plan_of

from gpurig.plan.facts import DiskFacts, Facts, VmFacts
from gpurig.remote import modules
from gpurig.remote.ssh import Stream

KEY = "a" * 64
DISK = DiskFacts("disk", "us-central1-a", 100, attached=False, ever_attached=True)


def awaited(plan, name):
    step = next(step for step in plan.steps if step.name == name)
    return {one for other in (*step.after, *step.built_on) for one in (other, *awaited(plan, other))}


def test_toolkits_and_frameworks_start_before_the_build_tools_and_exla_after_them():
    plan = plan_of("software.frameworks.jax=latest")
    assert [
        name for name in ("cuda", "cudnn", "elixir", "jax", "exla") if "system_packages" in awaited(plan, name)
    ] == ["exla"]


@pytest.mark.parametrize(
    ("override", "step"),
    [
        ("software.frameworks.jax={packages: [tqdm]}", "jax"),
        ("software.environments.mine={packages: [tqdm]}", "env-mine"),
        ("software.tools=[ffmpeg]", "programs"),
        ("env={LD_PRELOAD: /data/mine.so}", "variables"),
        ("steps.packages={run: 'true'}", "packages"),
    ],
)
def test_nothing_of_the_users_runs_before_the_module_is_built(override, step):
    assert "driver" in awaited(plan_of(override), step)
    preinstalled = awaited(plan_of(override, "machine.image=accelerator"), step)
    assert "system_packages" in preinstalled and ("driver" in preinstalled) == (step == "packages")


@pytest.mark.parametrize(
    ("facts", "is_fresh"),
    [
        (Facts(), True),
        (Facts(data_disks=(DISK._replace(ever_attached=False),)), True),
        (Facts(data_disks=(DISK,)), False),
        (Facts(vm=VmFacts({}, 50), vm_zone="us-central1-a"), False),
        (Facts(has_guest=True), False),
    ],
)
def test_only_a_machine_that_this_update_creates_on_a_blank_disk_is_fresh(facts, is_fresh):
    assert plan_of(facts=facts).is_fresh == is_fresh


def test_a_machine_from_the_users_image_is_not_fresh():
    assert not plan_of("machine.image=my-image").is_fresh


class Machine:
    """Runs the commands here, in a folder of the test."""

    def __init__(self, folder):
        self.folder = folder

    def _words(self, command):
        return ["sh", "-c", command.removeprefix("sudo -n ").replace(modules.ON_MACHINE, str(self.folder))]

    def run(self, command, stdin, timeout):
        return subprocess.run(self._words(command), input=stdin, check=False)

    @contextmanager
    def stream(self, command, stdin):
        with subprocess.Popen(self._words(command), stdout=subprocess.PIPE) as process:
            yield Stream(process, process.stdout, None, None)

    def build(self, content, key=KEY):
        name = f"{key}.{hashlib.sha256(content).hexdigest()}.tar.zst"
        self.folder.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(content)
        return name


@pytest.fixture
def machines(tmp_path, monkeypatch):
    monkeypatch.setenv("GPURIG_HOME", str(tmp_path / "home"))
    return Machine(tmp_path / "first"), Machine(tmp_path / "second")


def kept():
    return sorted(file.name for file in modules.cache().iterdir())


def test_a_second_machine_gets_the_module_unless_it_has_it_or_needs_another(machines):
    first, second = machines
    modules.fetch(first, name := first.build(b"module"))
    assert modules.cache().stat().st_mode & 0o777 == 0o700
    modules.send(second, KEY, name)
    modules.send(second, "b" * 64, "")
    modules.send(second, "*", "")
    assert not second.folder.exists()
    modules.send(second, KEY, f"{KEY}.{'c' * 64}.tar.zst")
    assert (second.folder / name).read_bytes() == b"module"


def test_a_copy_with_the_wrong_sum_or_name_is_neither_kept_nor_sent(machines):
    first, second = machines
    (first.folder / (name := first.build(b"module"))).write_bytes(b"modu")
    modules.fetch(first, name)
    modules.fetch(first, f"../{first.build(b'other')}")
    assert kept() == []
    modules.fetch(first, first.build(b"module"))
    (modules.cache() / name).write_bytes(b"modulf")
    modules.send(second, KEY, "")
    assert kept() == [] and not second.folder.exists()


def test_the_cache_keeps_one_copy_for_each_key_and_only_the_last_used(machines):
    first, second = machines
    modules.fetch(first, first.build(b"old"))
    modules.fetch(first, new := first.build(b"new"))
    assert kept() == [new]
    for number in range(modules.MOST_COPIES + 2):
        modules.fetch(first, first.build(b"module", f"{number:064}"))
        modules.send(second, KEY, new)
    assert len(kept()) == modules.MOST_COPIES and new in kept()
