"""The real `exla` step and its probe, with real CUDA libraries and the real Hex, but stand-ins for Hex's packages.

Each test first runs the step as it needs it, which costs nothing where the test before left it so.
"""

import re
import uuid

import pytest
from support.hex import MIRRORS, NEWER, URL, install_elixir, pins_of, serve_mirror
from support.machine import booted
from support.plans import plan_of, rehearsal_plan

from gpurig.plan.payload import result_of

pytestmark = [pytest.mark.guest, pytest.mark.slow]

ARCHIVES = "$(find /data/cache/xla .cache/rustler_precompiled -name '*-gnu.so.tar.gz' -o -name '*-cpu.tar.gz')"


@pytest.fixture(scope="module")
def plan():
    return rehearsal_plan(*MIRRORS, "software.livebook=true", "machine.os=debian-13")


@pytest.fixture(scope="module")
def machine(plan):
    with booted("exla", system="debian-13") as machine:
        machine.step(plan, "ready")
        machine.prepare(plan)
        for name in ("cuda", "cudnn"):
            machine.step(plan, name)
        install_elixir(machine, plan)
        serve_mirror(machine, plan)
        machine.run("test ! -e .mix")
        yield machine


@pytest.fixture
def on_cpu(machine, plan):
    machine.step(plan, "exla")


@pytest.fixture(scope="module")
def cuda(plan):
    """The step's parameters on a machine with a GPU."""
    url = next(step for step in plan.steps if step.name == "exla").parameters["XLA_URL"]
    return {"XLA_TARGET": "cuda13", "XLA_URL": url.replace("-cpu.", "-cuda13.")}


def again():
    """A parameter that makes a step run although nothing else has changed."""
    return {"RUN": uuid.uuid4().hex}


def as_words(pins):
    return " ".join(f"{name}={version}" for name, version in pins.items())


def evaluate(machine, expression):
    return machine.run(f"cd $GPURIG_MIX_PROJECT && mix run -e 'IO.inspect({expression})'")


def compiled_versions(machine):
    return dict(re.findall(r"^\* (\w+) (\S+) \(Hex package\)", machine.run("cd $GPURIG_MIX_PROJECT && mix deps"), re.M))


def statuses(output):
    return {check["name"]: check["status"] for check in result_of(output)["checks"]}


def cut_archives_heal(machine, plan, **parameters):
    whole = machine.run(f"sha256sum {ARCHIVES} | sort")
    assert len(whole.splitlines()) == 3
    machine.run(f"truncate --size 100 {ARCHIVES} && rm -r $GPURIG_MIX_PROJECT/_build/dev/lib/{{explorer,tokenizers}}")
    machine.step(plan, "exla", **parameters, **again())
    assert machine.run(f"sha256sum {ARCHIVES} | sort") == whole


def test_the_step_installs_hex_and_rebar_and_compiles_the_pinned_versions(machine, plan, on_cpu):
    assert compiled_versions(machine) == pins_of(plan)
    assert machine.run("find $GPURIG_MIX_PROJECT .mix .hex .cache /data/cache/xla ! -user $USER") == ""


def test_the_project_is_on_the_data_disk_and_an_edited_mix_exs_stays(machine, plan, on_cpu):
    machine.run("echo '# mine' >>$GPURIG_MIX_PROJECT/mix.exs")
    machine.step(plan, "exla", **again())
    last = machine.run("tail -n 1 /data/mix/*/mix.exs; cd $GPURIG_MIX_PROJECT && cp mix.exs.gpurig mix.exs")
    assert last == "# mine"


def test_the_build_is_reused_until_its_compiler_changes_or_it_is_damaged(machine, plan, on_cpu):
    library = "$GPURIG_MIX_PROJECT/deps/exla/cache/libexla.so"
    built = machine.run(f"stat --format %y {library}")
    assert "reusing the build" in machine.step(plan, "exla", **again())
    assert machine.run(f"stat --format %y {library}") == built

    machine.run("truncate --size 100 $GPURIG_MIX_PROJECT/_build/dev/lib/exla/priv/libexla.so")
    assert "compiling for" in machine.step(plan, "exla", **again())

    newer = '#!/bin/sh\n[ "$1" != --version ] || echo newer\nexec /usr/bin/g++ "$@"\n'
    machine.run("sudo install /dev/stdin /usr/local/bin/g++", newer)
    said = machine.step(plan, "exla", **again())
    machine.run("sudo rm /usr/local/bin/g++")
    assert "compiling for" in said
    assert machine.run(f"stat --format %y {library}") != built


def test_archives_that_were_left_cut_are_fetched_again(machine, plan, on_cpu):
    cut_archives_heal(machine, plan)


def test_an_indirect_package_without_a_pin_stops_the_step(machine, plan):
    pins = pins_of(plan)
    del pins["castore"]
    done = machine.attempt_step(plan, "exla", MIX_PACKAGES=as_words(pins))
    assert done.returncode == 1
    assert f"not pinned, so nothing was compiled: castore={NEWER}\n" in done.stdout


def test_a_native_library_that_does_not_load_fails_the_step(machine, plan, on_cpu):
    machine.run("rm $GPURIG_MIX_PROJECT/_build/dev/lib/tokenizers/priv/native/*.so")
    done = machine.attempt_step(plan, "exla", **again())
    machine.run("rm -r $GPURIG_MIX_PROJECT/_build/dev/lib/tokenizers")
    assert done.returncode == 1
    assert "the native library of Explorer or Tokenizers does not load" in done.stdout


def test_the_2023_set_compiles_on_otp_25_and_heals_an_archive_that_has_no_checksum():
    plan = plan_of("rehearsal.sshPort=22", *MIRRORS, stack="gcp-t4-exla-2023")
    # Its toolkit comes from NVIDIA's installer, and nothing in the CPU's build reads it.
    no_toolkit = {"CUDA_HOME": "/nonexistent"}
    with booted("exla-2023") as machine:
        machine.step(plan, "ready")
        machine.prepare(plan)
        install_elixir(machine, plan)
        serve_mirror(machine, plan)
        machine.step(plan, "exla", **no_toolkit)
        assert compiled_versions(machine) == pins_of(plan)
        cut_archives_heal(machine, plan, **no_toolkit)
        assert statuses(machine.step(plan, "verify", STEPS="elixir exla"))["exla-cpu"] == "passed"


def test_a_plain_ssh_command_has_the_variables_and_no_warnings(machine, on_cpu):
    assert machine.run("printenv XLA_TARGET EXLA_CPU_ONLY HEX_MIRROR").split() == ["cpu", "1", URL]
    assert machine.run("printenv TARGET_VENDOR") == "unknown"
    machine.run("test -f ${XLA_FLAGS#--xla_gpu_cuda_data_dir=}/nvvm/libdevice/libdevice.10.bc")
    assert "+sssdio 128" in machine.run("printenv ELIXIR_ERL_OPTIONS")
    assert evaluate(machine, "Application.get_env(:nx, :default_backend)") == "EXLA.Backend"


def test_livebook_listens_on_loopback_alone_and_keeps_notebooks_on_the_data_disk(machine, plan, on_cpu):
    machine.step(plan, "livebook")
    ours = [line.split()[3] for line in machine.run("livebook").splitlines() if re.search('"(beam|epmd)', line)]
    assert len(ours) >= 3
    assert {address.rpartition(":")[0] for address in ours} <= {"127.0.0.1", "[::1]"}
    machine.run("test -f /data/livebook/notebooks/first.livemd")


def test_verify_passes_on_the_host_client_and_leaves_the_gpu_unverified(machine, plan, on_cpu):
    found = statuses(machine.step(plan, "verify", STEPS="cuda cudnn elixir exla"))
    assert {name for name, status in found.items() if status == "passed"} == {"cuda-cpu", "exla-cpu"}
    assert found["exla-gpu"] == found["cuda-gpu"] == "not verified"


def test_the_cuda_probe_fails_when_a_gpu_is_expected(machine, plan, on_cpu):
    done = machine.attempt_step(plan, "verify", STEPS="cuda cudnn elixir exla", GPUS="1")
    assert done.returncode == 1
    assert "the CUDA probe failed" in done.stdout
    assert "| CUDA: " in done.stdout


def test_a_library_that_xla_links_but_is_missing_is_named(machine, plan, cuda):
    library = machine.run("ls $CUDA_HOME/targets/*/lib/libcufft.so.12")
    machine.run(f"sudo mv {library} {library}.away")
    done = machine.attempt_step(plan, "exla", **cuda, **again())
    machine.run(f"sudo mv {library}.away {library}")
    assert done.returncode == 1
    assert "XLA links libraries that are not installed: libcufft.so.12\n" in done.stdout


def test_a_rerun_takes_a_new_target_and_a_new_pin(machine, plan, on_cpu, cuda):
    machine.step(plan, "exla", **cuda, MIX_PACKAGES=as_words(pins_of(plan) | {"fine": NEWER}))
    assert compiled_versions(machine)["fine"] == NEWER
    assert machine.run("echo $XLA_TARGET ${EXLA_CPU_ONLY-unset}") == "cuda13 unset"
    assert evaluate(machine, "EXLA.NIF.cuda_version()") == "13000"


def test_a_toolkit_of_its_own_is_in_reach_only_in_its_environment(machine, plan, cuda):
    folders = machine.run("echo ${CUDA_HOME##*/} ${CUDNN_HOME##*/}")
    machine.run("sudo mv /opt/gpurig/env.d/cud*.sh /var/tmp/")
    try:
        machine.step(plan, "exla", **cuda, OWN_TOOLKIT=folders)
        assert machine.run("echo ${CUDA_HOME-none} ${XLA_FLAGS-none} ${LD_LIBRARY_PATH-none}") == "none none none"
        assert statuses(machine.step(plan, "verify", STEPS="elixir exla"))["exla-cpu"] == "passed"
    finally:
        machine.run("sudo mv /var/tmp/cud*.sh /opt/gpurig/env.d/")
    machine.step(plan, "exla", **cuda)
    machine.run("test ! -e /opt/gpurig/envs/exla.sh")


@pytest.fixture
def verify_two_gpus(machine, plan, cuda):
    machine.step(plan, "exla", **cuda)
    # The CUDA probe would fail first, so cudnn leaves the steps. verify must not see it and unlink it, as XLA needs it.
    machine.run("sudo mv /opt/gpurig/env.d/cudnn.sh /var/tmp/")
    yield lambda **standin: machine.attempt_step(plan, "verify", STEPS="cuda elixir exla", GPUS="2", **standin)
    machine.run("sudo mv /var/tmp/cudnn.sh /opt/gpurig/env.d/")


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
