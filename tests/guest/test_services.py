"""A service under the real runner, systemd and nftables."""

import json
import time
from pathlib import Path

import pytest
from support import web_service
from support.machine import booted, wait_for_login
from support.plans import draft
from support.scenario import Scenario
from support.steps import prepare_lightly, sandbox_plan

from gpurig.plan.payload import build_payloads
from gpurig.planner.installers.common import with_parameters

pytestmark = [pytest.mark.guest, pytest.mark.slow]
WEB = {
    "run": ["python3", "serve.py"],
    "port": 8000,
    "health": "/health",
    "env": {"BIND": "0.0.0.0", "SPIN": "yes", "OWN_TOKEN": "h1dden-token"},
}
GET = "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1], timeout=2).read().decode())'"
# A second network within the guest stands in for another machine.
NEIGHBOUR = """
set -e
unshare --net sleep 600 >/dev/null 2>&1 & other=$!
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do :; done
ip link add here type veth peer name there netns $other
ip address add 192.168.77.1/24 dev here && ip link set here up
nsenter --target $other --net sh -c 'ip address add 192.168.77.2/24 dev there && ip link set there up'
echo $other
"""
LOOK = (
    'sudo python3 -c \'import json, pathlib, sys; sys.path.append("/opt/gpurig/idle"); '
    'from gpurig_idle.observe import look; print(json.dumps(vars(look(pathlib.Path("/")))))\''
)
REQUEST = "a request to the service web"
day = Scenario()


@pytest.fixture
def machine():
    with booted("services") as machine:
        prepare_lightly(machine)
        yield machine


def plan_with(**keys):
    return sandbox_plan(services={"web": WEB | keys}, limits={"idleStop": "1h"})


def verify(machine, plan, **parameters):
    names = " ".join(step.name for step in plan.steps if step.name in ("prepare", "idle", "service-web"))
    return machine.attempt_step(plan, "verify", STEPS=names, **parameters)


def stop_seconds(machine):
    """Stops and starts the guest, and returns how long the stop took."""
    started = time.monotonic()
    machine.guest.stop()
    seconds = time.monotonic() - started
    machine.guest.start()
    wait_for_login(machine)
    return seconds


def get(machine, path):
    return machine.run(f"{GET} http://127.0.0.1:8000/{path}")


@day.chapter
def without_its_script_it_is_not_verified_and_with_it_healthy(machine):
    machine.step(plan_with(), "service-web")
    assert '"not verified", "detail": "it needs your source' in verify(machine, plan_with()).stdout
    machine.run("cat >serve.py", Path(web_service.__file__).read_text())
    assert '"status": "verified"' in (said := verify(machine, plan_with()).stdout), said
    assert (get(machine, "USER"), get(machine, "OWN_TOKEN")) == ("gpurig", "h1dden-token")
    assert get(machine, "HF_HOME") == "/data/cache/huggingface"


@day.chapter
def its_secret_is_in_no_log_argument_or_unit(machine):
    assert "tokens: None [secret]" in machine.run("cat /var/lib/gpurig/services/web/log")
    everything = "sudo journalctl --output verbose --all; ps -efww; systemctl show 'gpurig-*'; "
    everything += "sudo -u nobody grep -rhs . /var/lib/gpurig /opt/gpurig /etc/systemd/system; true"
    assert "h1dden" not in machine.run(f"{{ {everything}; }} | tr -cd '\\n -~'")


@day.chapter
def no_other_machine_reaches_it_even_after_the_firewall_is_flushed(machine):
    other = f"sudo nsenter --target {machine.run('sudo sh', NEIGHBOUR)} --net {GET} http://192.168.77.1"
    machine.run("sudo systemd-run --quiet python3 -m http.server --directory /usr/share/doc 8001")
    machine.run(f"for _ in $(seq 50); do {other}:8001/ && exit; sleep 0.1; done; false")
    assert "timed out" in machine.attempt(f"{other}:8000/health").stdout
    machine.run("sudo nft flush ruleset; until sudo nft list ruleset | grep -q drop; do sleep 0.5; done")
    assert "timed out" in machine.attempt(f"{other}:8000/health").stdout


@day.chapter
def idle_stop_sees_requests_and_neither_health_checks_nor_spinning(machine):
    machine.step(plan_with(), "idle")
    before = json.loads(machine.run(LOOK))
    assert '"healthy"' in machine.run("/opt/gpurig/services/control state web")
    machine.run("exec 3<>/dev/tcp/127.0.0.1/8000; sleep 6")
    after = json.loads(machine.run(LOOK))
    assert (after["busy"], after["failed"], REQUEST in after["events"]) == ([], {}, False)
    assert after["counters"]["busy CPU"] - before["counters"]["busy CPU"] < 1.5

    ask = r"printf 'GET /pid HTTP/1.1\r\n\r\n' >&3"
    looks = machine.run(f"exec 3<>/dev/tcp/127.0.0.1/8000; {ask}; sleep 4; {LOOK}; {ask}; {LOOK}").splitlines()
    ages = [look["time"] - look["events"][REQUEST] for look in map(json.loads, looks)]
    assert ages[0] >= 3 > ages[1]


@day.chapter
def it_is_stopped_only_while_probes_need_the_gpu_and_comes_back_if_they_fail(machine):
    first = get(machine, "pid")
    assert (verify(machine, plan_with()).returncode, get(machine, "pid")) == (0, first)
    machine.run("echo '! pgrep -f serve.py' >probe")
    assert verify(machine, plan_with(), PAUSES="yes", PROBES="own sh /home/gpurig/probe").returncode == 0
    assert get(machine, "pid") != first
    assert "the own probe failed" in verify(machine, plan_with(), PAUSES="yes", PROBES="own false").stdout
    assert machine.run("systemctl is-active gpurig-service-web") == "active"


@day.chapter
def it_starts_at_boot(machine):
    assert stop_seconds(machine) < 20
    machine.run(f"for _ in $(seq 100); do {GET} http://127.0.0.1:8000/health && exit; sleep 0.2; done; false")


@day.chapter
def a_crash_loop_fails_verify_at_once_with_its_last_lines(machine):
    plan, started = plan_with(run="echo no memory for $OWN_TOKEN; exit 3"), time.monotonic()
    machine.step(plan, "service-web")
    said = verify(machine, plan).stdout
    assert "Step verify failed: the service web did not become healthy: its command ended with status 3" in said
    assert "| no memory for [secret]" in said
    assert time.monotonic() - started < 60
    assert "Reloading" not in machine.run("sudo journalctl --boot _PID=1")
    assert stop_seconds(machine) < 20


@day.chapter
def leaving_the_stack_ends_it(machine):
    assert verify(machine, sandbox_plan()).returncode == 0
    assert "web" not in machine.run("ls -R /etc/systemd/system /var/lib/gpurig/services /opt/gpurig/secrets")
    assert machine.run("sudo nft list ruleset; systemctl list-units --no-legend 'gpurig-*web*'") == ""


@day.chapter
def on_a_host_it_runs_and_the_uninstaller_takes_it_back(machine):
    plan = draft({"cloud": "host", "address": "unused", "user": "gpurig"}, services={"web": WEB})
    steps = [with_parameters(step, STEPS="service-web") for step in plan.steps]
    folder, payloads = plan.host.folder, build_payloads(steps)
    machine.run(f"sudo install -d -o gpurig {folder}")
    machine.run(payloads["ready"].command, payloads["ready"].stdin)
    machine.run(f"mkdir -p {folder}/env.d; touch {folder}/env.sh")
    for name in ("service-web", "verify"):
        machine.run(payloads[name].command, payloads[name].stdin)
    assert get(machine, "folder") == "/home/gpurig"
    machine.run(f"bash {folder}/uninstall.sh")
    left = machine.run("ls -R /etc/systemd/system; sudo nft list ruleset; ps -ef")
    assert ("web" in left, "serve.py" in left) == (False, False)


def test_a_service_on_one_machine(request):
    day.run(request)
