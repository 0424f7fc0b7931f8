"""The runner, as a process on this machine, with small scripts and a state folder of its own."""

import json
import subprocess
import sys

import pytest
from support.killing import wait_for

from gpurig.base import paths
from gpurig.engine.orphan_processes import is_alive
from gpurig.plan.payload import result_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the runner runs on Linux")
LOAD = 'import json, sys; job = json.load(sys.stdin); exec(job["runner"]); main(job, Path(sys.argv[1]))'
HELD = 'echo run >>"$STATE/runs"; say started; until [[ -e $STATE/go ]]; do sleep 0.02; done; say ended'


class Host:
    def __init__(self, state):
        self.state = state
        # All that is on the runner's PATH, so that it cannot reboot this machine.
        self.bin = state / "bin"
        self.bin.mkdir()
        for name in ("systemctl", "systemd-run"):
            (self.bin / name).write_text(f'#!/bin/sh\necho {name} "$@" >>"{state}/calls"\n')
            (self.bin / name).chmod(0o755)

    def start(self, script, **changes):
        files = {
            "step.sh": f"source lib/common.sh\n{script}\n",
            "lib/common.sh": (paths.BOOTSTRAP / "lib/common.sh").read_text(),
        }
        job = {"step": "one", "hash": "a", "seconds": 20, "reuse_result": True, "script": "step.sh", "parameters": {}}
        job |= {"files": files, "runner": (paths.BOOTSTRAP / "runner.py").read_text(), **changes}
        command = [sys.executable, "-S", "-c", LOAD, self.state]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={"PATH": self.bin}
        )
        process.stdin.write(json.dumps(job))
        process.stdin.close()
        return process

    def run(self, script, **changes):
        return finish(self.start(script, **changes))

    @property
    def runs(self):
        return len((self.state / "runs").read_text().split())


def finish(process):
    with process:
        output = process.stdout.read()
    return process.returncode, output


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_only_progress_and_the_result_are_shown_and_the_rest_is_logged(host):
    status, output = host.run("""echo chatter; say working; echo '{"a": 1}' >result.json""")
    assert (status, output.splitlines()[0], result_of(output)) == (0, "working", {"a": 1})
    assert "chatter" not in output
    assert "chatter" in (host.state / "steps/one/log").read_text()


def test_a_failure_names_the_step_the_cause_the_last_lines_and_the_log(host):
    status, output = host.run("seq 1000; ls /no/such/file; echo unreached")
    assert status == 1
    assert output.startswith("Step one failed: ls /no/such/file ended with status 2")
    assert "| 1000" in output
    assert "| 900" not in output
    assert "unreached" not in output
    assert str(host.state / "steps/one/log") in output


def test_a_full_disk_is_named_as_the_cause_wherever_it_is_mounted(host):
    _, output = host.run("head -c 1 /dev/zero >/dev/full")
    assert output.startswith("Step one failed: No space left on device; head")


def test_long_lines_and_bad_bytes_never_reach_the_provider(host):
    _, output = host.run(r"""say "$(printf '\xff\e[31m%0100000d')"; printf '\xfe%0100000d'; false""")
    assert max(map(len, output.splitlines())) <= 240
    assert "\x1b" not in output


def test_parameters_stay_text(host):
    text = f"$(touch {host.state}/ran) `id` '\" \\ %s\nsecond line é"
    assert host.run('printf %s "$TEXT" >"$STATE/seen"', parameters={"TEXT": text})[0] == 0
    assert (host.state / "seen").read_text() == text
    assert not (host.state / "ran").exists()


def test_a_result_is_reused_only_for_the_same_inputs_after_a_success(host):
    count = 'echo run >>"$STATE/runs"'
    host.run(count)
    assert "already done" in host.run(count)[1]
    assert host.runs == 1
    host.run(f"{count}; false", hash="b")
    host.run(count, hash="b")
    host.run(count, hash="b", reuse_result=False)
    assert host.runs == 4


def test_the_time_limit_ends_the_script_and_its_children(host):
    status, output = host.run('sleep 60 & echo $! >"$STATE/pid"; wait', seconds=1)
    assert status == 1
    assert "ran past its limit" in output
    wait_for_the_child(host)


def wait_for_the_child(host):
    pid = int((host.state / "pid").read_text())
    wait_for(lambda: not is_alive(pid), "the child to end", seconds=10)


@pytest.mark.parametrize("victim", ["$$", "$PPID"], ids=["script", "worker"])
def test_nothing_of_a_killed_step_runs_beside_the_next_run(host, victim):
    status, output = host.run(f'sleep 60 & echo $! >"$STATE/pid"; kill -KILL {victim}; wait')
    assert (status, "it was killed" in output) == (1, True)
    wait_for_the_child(host)


def test_what_a_step_leaves_running_on_purpose_stays(host):
    host.run('(until [[ -e $STATE/go ]]; do sleep 0.02; done; touch "$STATE/alive") &')
    host.run("true", step="two")
    (host.state / "go").touch()
    wait_for((host.state / "alive").exists, "the child", seconds=10)


def test_progress_is_bounded_and_a_broken_result_is_a_failure(host):
    status, output = host.run("""say "$(seq 5000)" >/dev/null; echo '{' >result.json""")
    assert (status, len(output.splitlines()) < 1010, "is not JSON" in output) == (1, True, True)


def test_a_step_whose_files_were_not_flushed_in_an_earlier_boot_runs_again(host):
    count = 'echo run >>"$STATE/runs"'
    host.run(count)
    (host.state / "steps/one/unflushed.an-earlier-boot.1").touch()
    host.run(count)
    assert "already done" in host.run(count)[1]
    assert host.runs == 2


@pytest.mark.parametrize(("second_hash", "runs"), [("a", 1), ("b", 2)], ids=["same inputs", "other inputs"])
def test_a_step_outlives_its_connection_and_the_next_run_waits_for_it(host, second_hash, runs):
    with host.start(HELD) as first:
        assert first.stdout.readline() == "started\n"
        first.kill()
    second = host.start(HELD, hash=second_hash)
    assert "attaching" in second.stdout.readline()
    assert host.runs == 1
    (host.state / "go").touch()
    status, output = finish(second)
    assert (status, output.count("ended"), host.runs) == (0, runs, runs)


def test_no_step_runs_until_the_boot_id_has_changed(host):
    assert host.run("request_reboot testing")[0] == 0
    assert "systemctl reboot" in (host.state / "calls").read_text()
    status, output = host.run("say ran", step="two")
    assert status == 1
    assert "boot id is unchanged" in output

    (host.state / "reboot-requested").write_text("an-earlier-boot one\n")
    status, output = host.run("say ran", step="two")
    assert (status, output.splitlines()[1]) == (0, "ran")
    assert output.startswith("rebooted")


def test_a_parameter_may_be_longer_than_linux_lets_a_variable_be(host):
    pins = "\n".join(f"package{number}==1 --hash='$(false)'" for number in range(20_000))
    host.run('printf %s "$PINS" | cat >"$STATE/got"', parameters={"PINS": pins})
    assert (host.state / "got").read_text() == pins
