"""The Mac's scripts, on a folder that stands in for one. support.mac says which tool output is real."""

import json
import os
import re
import subprocess
import time
from dataclasses import replace

import pytest
from support.mac import (
    FOUND,
    MACTEX,
    SIGNATURE,
    UPDATED_SOFTWARE,
    WEB_KEXT,
    XCODE_9,
    StandInMac,
    cudnn,
)
from support.plans import plan_of, refused_with

from gpurig.base import paths
from gpurig.plan.facts import Facts
from gpurig.plan.payload import build_payloads, result_of
from gpurig.remote import inspect_host
from gpurig.remote.mac import job_script
from gpurig.state.pulumi_errors import explain

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs bash")
NO_FRAMEWORKS = "software.frameworks={}"
PATCH = "--- a/kernel\n+++ b/kernel\n@@ -1 +1 @@\n-as released\n+patched\n"
NOT_ON_A_MAC = {
    "bash 4": r"\b(mapfile|readarray|coproc|BASHPID|EPOCH\w+|globstar|lastpipe|inherit_errexit)\b"
    r"|\b(declare|local) -\w*[Anglu]"
    r"|\$\{\w+(\[.\])?(,|\^|@[A-Za-z])|\[-1\]|&>>|\|& |;;?&|\bwait -n|\[\[ -v |\{\w+\}[<>]|\$\{\w+:\d*:-\d|%\(.*\)T",
    "Linux": r"(?<![\w/.-])(flock|timeout|setsid|sha256sum|getent|nproc|realpath|tac|stat|python3|systemctl|ldconfig) ",
    "GNU": r"\bsed( -\w+)* -(i|r|z)\b|\breadlink -[fem]|\bgrep( -\w+)* -\w*P|\bdate -d|\bhead -n ?-"
    r"|\bxargs -r|\bsort -V"
    r"|\b(cp|ln|mv) -\w*[Ttr]\b|\bfind .*-printf|\b(sed|cp|mv|ln|rm|mkdir|chmod|cut|head|tail|df|env|tr|wc) --\w",
}


def steps_on(mac, *overrides, **parameters):
    found = FOUND[mac.stack]._replace(folder=str(mac.folder))
    steps = plan_of(*overrides, stack=mac.stack, facts=Facts(host=found)).steps
    return [replace(step, parameters={k: parameters.get(k, v) for k, v in step.parameters.items()}) for step in steps]


def job(mac, text, **changes):
    step = steps_on(mac)[1]
    step = replace(step, script="mac/cudnn.sh", texts={"mac/cudnn.sh": f"source mac/common.sh\n{text}"})
    return json.loads(build_payloads([step])[step.name].stdin) | changes


def record(mac, step="prepare"):
    return json.loads((mac.folder / "state/steps" / step / "record.json").read_text())


def listing(folder):
    return {str(path) for path in folder.rglob("*") if path.name != "calls"}


def test_no_script_that_reaches_a_mac_uses_what_it_lacks():
    jobs = [
        json.loads(payload.stdin)
        for stack in FOUND
        for payload in build_payloads(plan_of("software.environments=[mactex, own]", stack=stack).steps).values()
    ]
    names = {name for one in jobs for name in one["files"] if name.endswith(".sh")}
    unsent = {f"mac/{path.name}" for path in (paths.BOOTSTRAP / "mac").glob("*.sh")} - names
    assert unsent == {"mac/look.sh", "mac/runner.sh"}
    assert [
        (name, kind, line)
        for name in names | unsent
        for line in (paths.BOOTSTRAP / name).read_text().splitlines()
        for kind, pattern in NOT_ON_A_MAC.items()
        if not line.lstrip().startswith("#") and re.search(pattern, line)
        # In fetch_checked and refresh_loader, which no step on a Mac calls.
        if not (name.startswith("lib/") and re.search("sha256sum --check|ldconfig -X", line))
        # A pattern of a `case` runs nothing.
        if not line.endswith(") ;;")
    ] == []


def test_the_look_reports_a_mac_and_a_stack_for_linux_is_told_what_to_write(tmp_path, monkeypatch):
    mac = StandInMac(tmp_path, "mac-metal")
    monkeypatch.setenv("PATH", mac.environment["PATH"])

    def looked(**more):
        request = {"access": {"address": "mac"}, "arguments": ["gpurig-mac-metal", "", "yes"], **more}
        return inspect_host.parse_host_facts(inspect_host.answer(json.dumps(request)))

    found = looked(mac=True)
    assert (found.os, found.architecture, found.sudo, found.folder) == ("macos-15.1", "arm64", False, str(mac.folder))
    assert re.fullmatch("[0-9a-f]{16}", found.machine_id)
    assert list(mac.home.iterdir()) == []
    with refused_with("invalid-value", "machine.os", "Write `os: macos`"):
        looked()
    mac.says(**{"uname -s": "Linux"})
    with refused_with("invalid-value", "machine.os", "runs Linux"):
        looked(mac=True)


def test_the_first_step_lists_all_that_only_a_person_can_do_and_changes_nothing(tmp_path):
    mac = StandInMac(tmp_path, "mac-egpu")
    mac.says(system_profiler=UPDATED_SOFTWARE.replace("Disabled", "Enabled"), cc=XCODE_9, sudo=None)
    steps = steps_on(mac, "machine.allowDriverChange=false", "software.environments=[mactex]")
    output = mac.run(steps, "ready", fails=True)
    topics = re.findall(r"^\d\. (.*?): ", output, re.MULTILINE)
    assert topics == [
        *("the macOS build", "System Integrity Protection", "Xcode", "the eGPU enabler", "the drivers"),
        *("cuDNN", "TensorFlow's patch", "MacTeX", "sudo"),
    ]
    assert all(text in output for text in ("17E202", "csrutil disable", "clang-900.0.39.2", "Xcode_8.3.3.app"))
    [problem] = explain(output)
    assert (problem.code, problem.path) == ("step-failed", "step ready")
    assert all(topic in problem.message for topic in topics)
    assert mac.calls() == []


def test_the_runner_hands_over_any_text_unchanged_and_records_a_failure_as_json(tmp_path):
    mac, text = StandInMac(tmp_path, "mac-metal"), "a 'b' \"c\" $(touch x) `d` \\n \\c %s é\x01\x7f\n\n}"
    failing = job(mac, 'printf %s "$TEXT" >given; fail "$TEXT"', parameters={"TEXT": text})
    failing["files"]["own/it's é"] = text
    assert "Step prepare failed: a 'b' \"c\" $(touch x) `d` \\n" in mac.ssh("bash -s", job_script(failing), fails=True)
    work = mac.folder / "state/steps/prepare/work"
    assert (work / "given").read_text() == (work / "own/it's é").read_text() == text
    assert record(mac).items() >= {"format": 1, "hash": failing["hash"], "status": "failed"}.items()


@pytest.mark.slow
def test_a_step_outlives_its_connection_runs_once_and_holds_off_the_uninstaller(tmp_path):
    mac = StandInMac(tmp_path, "mac-metal")
    mac.run(steps_on(mac), "ready")
    script = job_script(job(mac, 'echo >>"$HOME/runs"; say begun; until [[ -e $HOME/go ]]; do sleep 0.05; done'))
    assert "syntax error" in mac.ssh("bash -s", script[:-3], fails=True)
    assert not (mac.folder / "state/steps/prepare").exists()
    with mac.start("bash -s", script) as first:
        assert first.stdout.readline() == "begun\n"
        first.kill()
    assert "still running" in mac.ssh(f"bash {mac.folder}/uninstall.sh", fails=True)
    with mac.start("bash -s", script) as second:
        assert second.stdout.readline() == "attaching to a run that is still going\n"
        (mac.folder / "home/go").touch()
        assert second.stdout.read() == "begun\n"
    assert second.returncode == 0
    assert mac.ssh("bash -s", script) == "already done with these inputs\n"
    assert (mac.folder / "home/runs").read_text() == "\n"


@pytest.mark.slow
def test_a_step_past_its_limit_is_ended_with_its_children_and_a_killed_one_runs_again(tmp_path):
    mac = StandInMac(tmp_path, "mac-metal")
    script = job_script(job(mac, 'sleep 600 & echo $! >"$HOME/child"; wait', seconds=2))
    assert "it ran past its limit of 2 seconds" in mac.ssh("bash -s", script, fails=True)
    child = (mac.folder / "home/child").read_text().strip()
    assert subprocess.run(["ps", "-o", "stat=", "-p", child], capture_output=True, text=True).stdout[:1] in ("", "Z")
    script = job_script(job(mac, '[[ -e $HOME/once ]] || { touch "$HOME/once" && kill -KILL $PPID; }'))
    assert "it was killed before it ended" in mac.ssh("bash -s", script, fails=True)
    mac.ssh("bash -s", script)


@pytest.mark.slow
@pytest.mark.parametrize(("shell", "start_up"), [("/bin/zsh", ".zshenv"), ("/bin/bash", ".bashrc")])
def test_metal_is_in_reach_of_a_plain_command_and_leaves_without_a_trace(tmp_path, shell, start_up):
    mac = StandInMac(tmp_path, "mac-metal", shell)
    mac.put(mac.home / "dotfiles", "return\n# no line end")
    (mac.home / start_up).symlink_to("dotfiles")
    before, steps = listing(mac.home), steps_on(mac)
    mac.plant_micromamba()
    assert result_of(mac.run(steps, *(step.name for step in steps)))["status"] == "verified"
    calls = mac.calls()
    assert "python probes/pytorch_probe.py mps 1" in calls
    assert not any(call.startswith("sudo") for call in calls)
    assert mac.ssh(f". ~/{start_up}; python -c 'import torch'") == "2.14.1\n"
    mac.says(probe=None)
    assert "the pytorch probe failed" in mac.run(steps, "verify", fails=True)
    assert "Another machine" in mac.ssh(f"bash {mac.folder}/uninstall.sh another")
    mac.ssh(f"bash {mac.folder}/uninstall.sh")
    assert (listing(mac.home), (mac.home / "dotfiles").read_text()) == (before, "return\n# no line end")


@pytest.fixture
def egpu(tmp_path):
    mac = StandInMac(tmp_path, "mac-egpu")
    mac.do_the_persons_part()
    mac.plant_micromamba()
    mac.checksums = mac.publish_installers()
    return mac


def repository(folder, tag):
    """A made-up project that takes the commands of both builds."""
    packager = "bazel-bin/tensorflow/tools/pip_package/build_pip_package"
    for name, text in {"kernel": "as released\n", "configure": "true", packager: 'cp kernel "$1/tf.whl"'}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o644 if name == "kernel" else 0o755)
    for command in (["init"], ["add", "."], ["commit", "-m", "one"], ["tag", tag]):
        git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *command]
        subprocess.run(git, cwd=folder, check=True, capture_output=True, env={"PATH": os.environ["PATH"]})
    return folder


@pytest.mark.slow
def test_an_egpu_gets_everything_after_one_restart_and_all_of_it_can_be_removed(egpu, tmp_path):
    egpu.put(egpu.inbox / "MacTeX.pkg", MACTEX)
    egpu.put(tmp_path / "mac.patch", PATCH)
    builds = "software.frameworks.tensorflow.build", "software.frameworks.pytorch.build"
    overrides = (
        "software.environments=[mactex]",
        f"{builds[0]}={{repository: {repository(tmp_path / 'tf', 'v1.6.0-rc1')}, patches: {tmp_path}/mac.patch}}",
        f"{builds[1]}={{repository: {repository(tmp_path / 'torch', 'v0.3.1')}}}",
    )
    before, steps = listing(egpu.root), steps_on(egpu, *overrides, **egpu.checksums)
    for _ in range(2):
        assert "loads only after a restart" in egpu.run(steps, "ready", "prepare", "driver", fails=True)
    assert sum(call.startswith("sudo installer") for call in egpu.calls()) == 2
    egpu.says(pkgutil=SIGNATURE.format(team="RBGCY5RJWM"), **{"sysctl -n kern.bootsessionuuid": "BOOT-TWO"})
    report = result_of(egpu.run(steps, *(step.name for step in steps)))
    details = {check["name"]: check["detail"] for check in report["checks"]}
    assert report["status"] == "verified"
    assert (details["compiler"], details["nvcc"]) == (
        "Apple LLVM version 8.1.0 (clang-802.0.42)",
        "release 9.0, V9.0.175",
    )
    assert details["matrix-multiply"] == 'made up, with a " and a \\ and a |'
    assert [wheel.read_text() for wheel in egpu.folder.glob("wheels/*/tf.whl")] == ["patched\n"]
    assert any(re.match(r"bazel .*--config=cuda .* 6\.1$", call) for call in egpu.calls())
    variables = egpu.ssh(". ~/.bash_profile && pdflatex && env")
    for name in ("CUDA_HOME", "DYLD_LIBRARY_PATH", "CUDNN_LIB_DIR", "CUDNN_INCLUDE_DIR", "CMAKE_PREFIX_PATH"):
        assert f"\n{name}={tmp_path}" in f"\n{variables}"

    more = steps_on(egpu, *overrides, "software.frameworks.tensorflow.packages=[scipy]", **egpu.checksums)
    assert "using the wheel in" in egpu.run(more, "tensorflow")
    moved = steps_on(
        egpu, *overrides, "software.frameworks.pytorch.build.env={A: b}", COMMIT="0" * 40, **egpu.checksums
    )
    assert "the tag has moved" in egpu.run(moved, "pytorch", fails=True)
    egpu.says(cc=XCODE_9)
    assert "needs clang-802.0.42" in egpu.run(steps, "verify", fails=True)
    egpu.says(sudo=None)
    assert "takes sudo" in egpu.ssh(f"bash {egpu.folder}/uninstall.sh", fails=True)
    egpu.says(sudo="")
    egpu.ssh(f"bash {egpu.folder}/uninstall.sh")
    assert listing(egpu.root) == before
    assert [path.name for path in egpu.home.iterdir()] == ["gpurig-downloads"]


@pytest.mark.slow
def test_what_fails_its_checksum_or_signature_is_never_installed(egpu):
    assert "does not have the SHA-256" in egpu.run(steps_on(egpu, NO_FRAMEWORKS), "ready", "driver", fails=True)
    assert not (egpu.root / WEB_KEXT).exists()
    steps, good = steps_on(egpu, NO_FRAMEWORKS, **egpu.checksums), SIGNATURE.format(team="6KR3T733EC")
    expired = good.replace("trusted by Mac OS X", "that has since expired")
    for signature in (SIGNATURE.format(team="ANOTHER123"), expired, None):
        egpu.says(pkgutil=signature)
        assert "has no signature of team 6KR3T733EC" in egpu.run(steps, "driver", fails=True)
    assert not any("CUDADriver.pkg" in call for call in egpu.calls())
    egpu.put(egpu.inbox / "cudnn-9.0-osx-x64-v7.tgz", cudnn(3))
    assert "holds cuDNN 7.0.3, not 7.0.4" in egpu.run(steps, "cudnn", fails=True)


@pytest.mark.slow
def test_a_download_that_is_cut_is_tried_again(egpu):
    egpu.says(cut="once")
    steps = steps_on(egpu, NO_FRAMEWORKS, **egpu.checksums)
    assert "loads only after a restart" in egpu.run(steps, "ready", "driver", fails=True)
    assert (egpu.root / WEB_KEXT).exists()


@pytest.mark.slow
def test_an_allowed_restart_is_proved_by_the_boot_id_and_a_driver_that_was_there_stays(egpu):
    egpu.put(egpu.root / WEB_KEXT / "Contents/Info.plist", "CFBundleGetInfoString=NVDAStartupWeb 387.10.10.10.25.156")
    forbidden = steps_on(egpu, NO_FRAMEWORKS, "machine.allowDriverChange=false", **egpu.checksums)
    assert "does not say allowDriverChange" in egpu.run(forbidden, "driver", fails=True)
    steps = steps_on(egpu, NO_FRAMEWORKS, "machine.allowReboot=true", **egpu.checksums)
    assert egpu.run(steps, "ready", "driver").endswith("rebooting\n")
    while "sudo shutdown -r now" not in (egpu.root / "calls").read_text():
        time.sleep(0.1)
    egpu.says(**{"sysctl -n kern.bootsessionuuid": "BOOT-TWO"})
    assert "rebooted: the boot id went from BOOT-ONE to BOOT-TWO" in egpu.run(steps, "cudnn")
    egpu.ssh(f"bash {egpu.folder}/uninstall.sh")
    assert (egpu.root / WEB_KEXT).exists()
    assert not (egpu.root / "Library/Frameworks/CUDA.framework").exists()
