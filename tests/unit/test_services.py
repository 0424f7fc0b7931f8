"""Services: their keys, their steps, and what the commands and idle stop make of them."""

import fcntl
import json

import pytest
from support.plans import codes_of, draft, refused_with, spec_of
from support.steps import sandbox_plan, step_of

from bootstrap.bake.scrub import scrub
from bootstrap.idle import observe
from bootstrap.idle import services as idle_services
from gpurig.cli import services as commands
from gpurig.machine.tunnel import parse_forward
from gpurig.plan.payload import build_payloads
from gpurig.planner.baking import Contents
from gpurig.planner.installers.services import scripts_in

WEB = {"run": ["serve"], "port": 8000}
L4 = {"cloud": "gcp", "gpu": "L4"}
ONE = {"environments": {"one": {"packages": ["six"]}}}


def settings_of(plan, name="web"):
    return json.loads(step_of(plan, f"service-{name}").texts["settings.json"])


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        (["vllm", "serve", "a b", 1], ("vllm", "serve", "a b", "1")),
        ("cd x && serve --port $PORT", ("bash", "-c", "cd x && serve --port $PORT")),
        (["vllm serve m"], ("bash", "-c", "vllm serve m")),
        ("./serve", ("./serve",)),
    ],
)
def test_a_command_is_a_list_or_a_line_for_bash(typed, run):
    assert spec_of(L4, services={"web": WEB | {"run": typed}}).services["web"].run == run


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("port", port) for port in (22, 70000, True, "80a")),
        *(("run", run) for run in ([], [" "], {"a": "b"})),
        *(("health", path) for path in ("http://localhost:8000/health", "/a\r\nb: c", True)),
        ("environment", "missing"),
    ],
)
def test_a_bad_value_is_refused_at_its_key(key, value):
    with refused_with("invalid-value", f"services.web.{key}"):
        sandbox_plan(services={"web": WEB | {key: value}})


@pytest.mark.parametrize(
    ("machine", "sections", "code", "path"),
    [
        (L4, {"services": {"a": WEB, "b": WEB}}, "conflict", "services.b.port"),
        (L4, {"services": {"a": WEB}, "steps": {"service-a": "true"}}, "conflict", "steps.service-a"),
        (L4 | {"nodes": 2}, {"services": {"ray": WEB}}, "conflict", "services.ray"),
        (L4 | {"nodes": 2}, {"services": {"a": WEB | {"port": 8265}}}, "conflict", "services.a.port"),
        ({"cloud": "host", "address": "lab", "sudo": False}, {"services": {"a": WEB}}, "credentials", "services"),
    ],
)
def test_a_clash_is_refused(machine, sections, code, path):
    with refused_with(code, path):
        draft(machine, **sections)


def test_a_service_takes_the_place_of_a_built_in_name_and_port():
    assert codes_of(sandbox_plan(services={"jupyter": WEB, "ray": WEB | {"port": 8265}}).problems) == codes_of(
        sandbox_plan().problems
    )
    services = {"jupyter": 9000, "llm": 8080}
    assert parse_forward("Jupyter", services)[:3] == ("jupyter", 9000, 9000)
    assert parse_forward("1234:8080", services)[:3] == ("llm", 8080, 1234)
    with pytest.raises(ValueError, match="jupyter, llm, livebook"):
        parse_forward("lm", services)


def test_the_only_environment_is_activated_and_of_several_the_named_one():
    two = {"environments": ONE["environments"] | {"two": {"packages": ["six"]}}}
    assert settings_of(sandbox_plan(software=ONE, services={"web": WEB}))["environment"] == "one"
    assert settings_of(sandbox_plan(software=two, services={"web": WEB}))["environment"] is None
    plan = sandbox_plan(software=two, services={"web": WEB | {"environment": "two"}}, steps={"mine": "true"})
    assert step_of(plan, "service-web").built_on == ("env-two",)
    assert "mine" in step_of(plan, "service-web").after


def test_a_new_secret_or_package_restarts_a_service_and_a_secret_reinstalls_nothing():
    def triggers(token="first-token", package="six"):
        software = {"environments": {"one": {"packages": [package]}}}
        plan = sandbox_plan(software=software, services={"web": WEB | {"env": {"HF_TOKEN": token}}})
        assert token not in str([(step.parameters, step.texts) for step in plan.steps])
        return {name: payload.trigger for name, payload in build_payloads(plan.steps).items()}

    assert dict(triggers().items() - triggers(token="other-token").items()).keys() == {"service-web", "verify"}
    assert dict(triggers().items() - triggers(package="idna").items()).keys() == {"env-one", "service-web", "verify"}


def test_verify_pauses_services_only_for_a_gpu_and_has_time_to_wait():
    services = {"web": WEB | {"minutes": "1h"}}
    verify = step_of(draft(L4, services=services), "verify")
    assert (verify.parameters["PAUSES"], verify.parameters["STARTS"], verify.minutes) == ("yes", "yes", 81)
    assert step_of(sandbox_plan(software=ONE, services=services), "verify").parameters["PAUSES"] == ""
    assert step_of(draft(L4), "verify").script is None


def test_a_clusters_services_run_on_its_head_once_its_gpus_are_checked_together():
    head, worker = draft(L4 | {"nodes": 2}, services={"web": WEB}).nodes
    assert [step_of(head, name).parameters["STARTS"] for name in ("verify", "cluster-verify")] == ["", "yes"]
    assert "cluster-verify" not in step_of(head, "service-web").after
    assert not [step.name for step in worker.steps if "service" in (step.script or "")]


def test_a_baked_image_holds_no_variable_log_or_unit_of_a_service(tmp_path):
    payloads = build_payloads(sandbox_plan(software=ONE, services={"web": WEB}).steps)
    held = Contents.of({name: json.loads(payload.stdin) for name, payload in payloads.items()}).held
    ours = [f"{idle_services.FOLDER}/web/{name}" for name in ("log", "variables")]
    ours += ["var/lib/gpurig/steps/service-web/log", "etc/systemd/system/gpurig-service-web.service"]
    for name in (*ours, "etc/passwd", "etc/shadow", "etc/fstab"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    scrub(tmp_path, {}, held)
    assert ("service-web" in held, list(tmp_path.rglob("*web*"))) == (False, [])


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        (["python", "app/serve.py", "--config=/etc/a.py"], ["app/serve.py"]),
        (["bash", "-c", "./start --fast; python 'b.py'"], ["./start", "b.py"]),
        (["uvicorn", "--port", "8000", "api.main:app"], ["api/main.py"]),
        (["bash", "-c", "cd /srv && python serve.py"], []),
        (["python", "/data/serve.py", "~/a.py"], []),
        (["vllm", "serve", "Qwen/Qwen2.5-7B", "llama3:latest"], []),
    ],
)
def test_relative_scripts_are_found_in_a_command(command, scripts):
    assert scripts_in(command) == scripts


@pytest.mark.parametrize(
    ("before", "other", "status"),
    [("not verified", "passed", "verified"), ("not verified", "not verified", "not verified")],
)
def test_a_service_that_starts_after_the_update_completes_its_report(monkeypatch, before, other, status):
    passed = {"name": "service-web", "status": "passed", "detail": ""}
    monkeypatch.setattr(commands, "_start", lambda *_: [passed])
    checks = [{"name": "mtu", "status": other}, {"name": "service-web", "status": before}]
    now = commands.with_services(None, None, None, {"status": "not verified", "checks": checks})
    assert now == {"status": status, "checks": [checks[0], passed]}


@pytest.mark.parametrize(
    ("state", "load", "busy"),
    [
        ("starting", "0", ["the start of the service web"]),
        ("healthy", "0", []),
        ("healthy", "90", ["GPU work"]),
        ("healthy", "[N/A]", []),
        ("restarting", "90", []),
    ],
)
def test_idle_stop_counts_a_services_requests_and_gpu_work_but_not_its_cpu(tmp_path, monkeypatch, state, load, busy):
    stat = "7 (a) S 1 7 7 0 -1 0 0 0 0 0 {} 0 0 0 20 0"
    files = {"proc/1/stat": stat.format(100), "proc/7/stat": stat.format(9000), "proc/net/dev": ""}
    files |= {"proc/7/cgroup": "0::/system.slice/gpurig-service-web.service"}
    files |= {f"{idle_services.FOLDER}/web/state.json": json.dumps({"state": state})}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(observe, "_ask_nvidia", lambda query: [load] if "utilization" in query else ["7"])
    monkeypatch.setattr(idle_services, "seconds_since_request", lambda name: 100)
    with (tmp_path / idle_services.FOLDER / "web/lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        found = observe.look(tmp_path)
    assert (found.busy, found.failed, found.counters["busy CPU"] < 10) == (busy, {}, True)
    assert found.time - found.events["a request to the service web"] == pytest.approx(100, abs=5)
    assert not [reason for reason in observe.look(tmp_path).busy if "service" in reason]
