"""The real `exla` step and its probe, with real CUDA libraries and the real Hex, but stand-ins for Hex's packages.

The tests share one guest and build on each other.
"""

import re

import pytest
from support.hex import NEWER_FINE, URL, serve_mirror
from support.machine import booted
from support.plans import rehearsal_plan

from gpurig.catalog import catalog
from gpurig.payload import result_of

pytestmark = [pytest.mark.guest, pytest.mark.slow]


@pytest.fixture(scope="module")
def plan():
    return rehearsal_plan(f"mirrors.hex={URL}", "software.livebook=true")


@pytest.fixture(scope="module")
def pins(plan):
    return dict(catalog().exla[plan.software.frameworks["exla"]].mix)


@pytest.fixture(scope="module")
def machine(plan, pins, tmp_path_factory):
    with booted("exla") as machine:
        for name in ("ready", "prepare", "cuda", "cudnn", "elixir"):
            machine.step(plan, name)
        livebook = {"livebook": plan.software.recipes["livebook"].parameters["VERSION"]}
        serve_mirror(machine, pins | livebook, tmp_path_factory.mktemp("hex"))
        # Mix runs as the login user. Should the step lose the mirror, it must not reach the real Hex.
        machine.run("sudo ip rule add uidrange $UID-$UID prohibit && sudo ip -6 rule add uidrange $UID-$UID prohibit")
        yield machine


def evaluate(machine, expression):
    return machine.run(f"cd $GPURIG_MIX_PROJECT && mix run -e 'IO.inspect({expression})'")


def compiled_versions(machine):
    return dict(re.findall(r"^\* (\w+) (\S+) \(Hex package\)", machine.run("cd $GPURIG_MIX_PROJECT && mix deps"), re.M))


def statuses(output):
    return {check["name"]: check["status"] for check in result_of(output)["checks"]}


def test_the_step_installs_hex_and_rebar_and_compiles_the_pinned_versions(machine, plan, pins):
    machine.run("test ! -e .mix")
    assert "Mix project in" in machine.step(plan, "exla")
    assert compiled_versions(machine) == pins | {"telemetry": "1.0.0"}
    assert machine.run("find $GPURIG_MIX_PROJECT .mix .hex ! -user $USER") == ""


def test_a_plain_ssh_command_has_the_variables_and_no_warnings(machine):
    assert machine.run("printenv XLA_TARGET EXLA_CPU_ONLY HEX_MIRROR").split() == ["cpu", "1", URL]
    machine.run("test -f ${XLA_FLAGS#--xla_gpu_cuda_data_dir=}/nvvm/libdevice/libdevice.10.bc")
    assert "+sssdio 128" in machine.run("printenv ELIXIR_ERL_OPTIONS")
    assert evaluate(machine, "Application.get_env(:nx, :default_backend)") == "EXLA.Backend"


def test_livebook_listens_on_loopback_alone_and_keeps_notebooks_on_the_data_disk(machine, plan):
    machine.step(plan, "livebook")
    ours = [line.split()[3] for line in machine.run("livebook").splitlines() if re.search('"(beam|epmd)', line)]
    assert len(ours) >= 3
    assert {address.rpartition(":")[0] for address in ours} <= {"127.0.0.1", "[::1]"}
    machine.run("test -f /data/livebook/notebooks/first.livemd")


def test_verify_passes_on_the_host_client_and_leaves_the_gpu_unverified(machine, plan):
    found = statuses(machine.step(plan, "verify", STEPS="cuda cudnn elixir exla"))
    assert {name for name, status in found.items() if status == "passed"} == {"cuda-cpu", "exla-cpu"}
    assert found["exla-gpu"] == found["cuda-gpu"] == "not verified"


def test_the_cuda_probe_fails_when_a_gpu_is_expected(machine, plan):
    done = machine.attempt_step(plan, "verify", STEPS="cuda cudnn elixir exla", GPUS="1")
    assert done.returncode == 1
    assert "the CUDA probe failed" in done.stdout
    assert "| CUDA: " in done.stdout


def test_a_library_that_xla_links_but_is_missing_is_named(machine, plan):
    library = machine.run("ls $CUDA_HOME/targets/*/lib/libcufft.so.12")
    machine.run(f"sudo mv {library} {library}.away")
    done = machine.attempt_step(plan, "exla", XLA_TARGET="cuda13")
    machine.run(f"sudo mv {library}.away {library}")
    assert done.returncode == 1
    assert "XLA links libraries that are not installed: libcufft.so.12\n" in done.stdout


def test_a_rerun_takes_a_new_target_and_a_new_pin(machine, plan, pins):
    packages = " ".join(f"{name}={version}" for name, version in (pins | {"fine": NEWER_FINE}).items())
    machine.step(plan, "exla", XLA_TARGET="cuda13", MIX_PACKAGES=packages)
    assert compiled_versions(machine)["fine"] == NEWER_FINE
    assert machine.run("echo $XLA_TARGET ${EXLA_CPU_ONLY-unset}") == "cuda13 unset"
    assert evaluate(machine, "EXLA.NIF.cuda_version()") == "13000"


def test_a_toolkit_of_its_own_is_in_reach_only_in_its_environment(machine, plan):
    folders = machine.run("echo ${CUDA_HOME##*/} ${CUDNN_HOME##*/}")
    machine.run("sudo mv /opt/gpurig/env.d/cud*.sh /var/tmp/")
    try:
        machine.step(plan, "exla", XLA_TARGET="cuda13", OWN_TOOLKIT=folders)
        assert machine.run("echo ${CUDA_HOME-none} ${XLA_FLAGS-none} ${LD_LIBRARY_PATH-none}") == "none none none"
        assert statuses(machine.step(plan, "verify", STEPS="elixir exla"))["exla-cpu"] == "passed"
    finally:
        machine.run("sudo mv /var/tmp/cud*.sh /opt/gpurig/env.d/")
    machine.step(plan, "exla", XLA_TARGET="cuda13")
    machine.run("test ! -e /opt/gpurig/envs/exla.sh")


@pytest.fixture(scope="module")
def verify_two_gpus(machine, plan):
    # The CUDA probe would fail first, so cudnn leaves the steps. That drops its variables, but XLA still links it.
    steps = {"STEPS": "cuda elixir exla", "LD_LIBRARY_PATH": machine.run("echo $CUDNN_HOME/lib"), "GPUS": "2"}
    return lambda **standin: machine.attempt_step(plan, "verify", **steps, **standin)


def test_verify_passes_on_a_sound_cuda_client(verify_two_gpus):
    done = verify_two_gpus(STANDIN_GPUS="2")
    assert done.returncode == 0, done.stdout
    assert statuses(done.stdout)["exla-gpu"] == "passed"


@pytest.mark.parametrize(
    ("gpus", "fault", "message"),
    [
        ("2", "wrong result", "EXLA computed [12.5, 18.0], not [11.5, 17.0]"),
        ("2", "CPU", "the result is not on cuda device 1"),
        ("2", "first GPU", "the result is not on cuda device 1"),
        ("1", "", "EXLA sees 1 cuda devices, not 2 GPUs"),
        ("0", "", "no supported devices"),
    ],
    ids=["a wrong result", "a fall-back to the CPU", "a fall-back to another GPU", "a missing GPU", "no GPU"],
)
def test_verify_fails_on_a_faulty_cuda_client(verify_two_gpus, gpus, fault, message):
    done = verify_two_gpus(STANDIN_GPUS=gpus, STANDIN_FAULT=fault)
    assert done.returncode == 1
    assert "the EXLA probe failed" in done.stdout
    assert message in done.stdout
