"""`gpurig diff` against a file."""

import json
import re
import shlex
import shutil

import pytest
from markdown_it import MarkdownIt
from support.plans import plan_of
from support.review import STACK, diff, reruns, stacks_of, write

from gpurig.base import paths
from gpurig.plan.payload import build_payloads
from gpurig.review.text import code, prose

SANDBOX = "config: {gpurig:machine: {cloud: sandbox, gpu: none}, gpurig:disks: {data: 10GB}}"
HOST = "config: {gpurig:machine: {cloud: host, address: lab}}"
AWS = STACK.replace("gcp", "aws").replace("us-central1-a", "us-east-1").replace("30GB", "16GB")
DISKLESS = STACK.replace("data: 100GB", "data: none")
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
MARKUP = (
    "@ada #1 GH-2 deadbeef1 :smile: www.example.com https://example.com [a](b) ![c](d) <img src=x> &amp; **b** _i_ "
    "a|b a\\|b ` `` \\`@ada\\` \n\n# h\n```\n<!-- gpurig report -->\u202e"
)


@pytest.fixture
def edited(tmp_path):
    """The arguments that compare a stack file with itself under some overrides."""

    def arguments(*overrides, text=STACK):
        write(tmp_path, {"rig.yaml": text})
        return [tmp_path / "rig.yaml", "--base", tmp_path / "rig.yaml", *(f"--set={one}" for one in overrides)]

    return arguments


def test_another_spelling_is_no_change_in_one_line(edited, tmp_path):
    (tmp_path / "old copy.txt").write_text(STACK.replace("T4", "tesla t4"), encoding="utf-16", newline="\r\n")
    result = diff(edited()[0], "--base", tmp_path / "old copy.txt")
    assert (result.stdout, result.exit_code) == ("**`rig`: No change.**\n", 0)


@pytest.mark.parametrize("page", ["README.md", "docs/teams.md"])
def test_the_samples_in_the_docs_are_real(page, tmp_path, monkeypatch):
    # Without any lock that a developer has made.
    shutil.copytree(paths.ROOT / "stacks", tmp_path / "stacks", ignore=shutil.ignore_patterns("*.lock.json"))
    write(tmp_path, {"Pulumi.yaml": ""})
    monkeypatch.chdir(tmp_path)
    text = (paths.ROOT / page).read_text(encoding="utf-8")
    samples = re.findall(r"```sh\ngpurig diff ([^\n]*)\n```\n\n((?:>.*\n)+)", text)
    assert samples
    for command, quoted in samples:
        assert diff(*shlex.split(command)).stdout == re.sub(r"(?m)^> ?", "", quoted)


@pytest.mark.parametrize(
    ("text", "edit", "effect", "at_risk", "said"),
    [
        (STACK, "machine.type=n1-standard-16", "restart", False, "`machine.type`: This stops"),
        (STACK, "network.mtu=8896", "stop first", False, "Reruns mtu, verify."),
        (STACK, "disks.data=200GB", "keep", False, "`prepare` reboots it only if"),
        (STACK, "disks.data=50GB", "keep", True, "cannot shrink"),
        (STACK, "machine={cloud: aws, gpu: T4}", "replace", True, "stays behind"),
        (STACK + "  gcp:project: one\n", "gcp:project=two", "replace", True, "The project changes"),
        (DISKLESS, "machine.gpu=L4", "replace", True, "All data on it is lost."),
        (AWS, "machine.gpu=L4", "restart", False, "`/scratch` is wiped"),
        (AWS, "machine.zones=us-east-1b", "keep", False, "This report assumes us-east-1b."),
        (SANDBOX, "disks.data=20GB", "restart", False, "stops the guest"),
        (SANDBOX, "machine.backend=qemu", "replace", False, "The data disk is kept."),
        (HOST, "machine.address=other", "replace", False, "Unless that leads to the same host"),
    ],
    ids=lambda value: value if isinstance(value, str) and "=" in value else "",
)
def test_what_an_edit_does_to_the_machine_and_the_data(edited, text, edit, effect, at_risk, said):
    result = diff(*edited(edit, text=text), "--json", "--fail-on", "Replace, data")
    report = json.loads(result.stdout)
    [stack] = report["stacks"]
    assert (stack["machine"]["effect"], stack["data"]["at_risk"]) == (effect, at_risk)
    assert said in report["markdown"]
    gates = {gate for problem in report["problems"] for gate in re.findall(r"--fail-on (\w+)", problem["fix"])}
    assert gates == {name for name, is_met in (("replace", effect == "replace"), ("data", at_risk)) if is_met}
    codes = {problem["code"] for problem in report["problems"] if "--fail-on" in problem["fix"]}
    assert codes == {{"replace": "machine-change", "data": "data-loss"}[gate] for gate in gates}
    assert result.exit_code == bool(gates)


def test_an_hour_may_cost_less_and_a_month_more(edited):
    [stack] = stacks_of(*edited("machine.gpu=L4", "machine.memory=16GB")).values()
    before, after = stack["cost"]["before"], stack["cost"]["after"]
    assert after["hourly"] < before["hourly"] and after["monthly"] > before["monthly"]
    assert re.search(r"a month more, though \S+ an hour less\.", stack["verdict"])


def test_a_machine_that_is_stopped_is_not_promised_no_reboot(edited):
    report = diff(*edited("machine.gpu=A10G", text=AWS)).stdout
    assert "Stops and starts" in report and "No reboot" not in report


def test_a_gate_that_cannot_be_checked_says_so(edited, tmp_path):
    write(tmp_path, {"broken": "config: ["})
    result = diff(edited()[0], "--base", tmp_path / "broken", "--fail-on=data,budget")
    assert (result.exit_code, "`--fail-on data` was not checked" in result.stderr) == (0, True)


def test_outside_a_project_the_shipped_stacks_are_not_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = diff("--base", "HEAD", "--json")
    [problem] = json.loads(result.stdout)["problems"]
    assert (result.exit_code, problem["code"], problem["path"]) == (1, "not-found", "STACK")


def test_a_question_mark_is_no_part_of_a_name():
    assert prose("Did you mean machine.gpu?") == "Did you mean `machine.gpu`?"


def test_over_budget_fails_only_when_asked_and_a_refusal_always(edited):
    over = edited("limits.hourlyCost=0.1")
    assert (diff(*over).exit_code, diff(*over, "--fail-on=budget").exit_code) == (0, 1)
    refused = diff(*edited("machine.gpu=V100", "software.cuda=13.0"))
    assert refused.exit_code == 1
    assert refused.stdout.startswith("**`rig`: `up` would refuse this.**") and "nearest that works" in refused.stdout


def test_every_way_in_that_changes_is_named(edited):
    network = f"network={{sshFrom: 10.0.0.0/8, sshKeys: {KEY}, subnet: lab, publicAddress: false, jumpHost: a@gate}}"
    access = stacks_of(*edited(network, "machine.tags=http-server", "machine.osLogin=ada@example.com"))["rig"]["access"]
    added, removed = (" ".join(line for line in access if line.startswith(word)) for word in ("Adds", "Removes"))
    # The fingerprint is ssh-keygen's.
    for way in (
        "10.0.0.0/8",
        "SHA256:+DiY3wvvV6TuJJhbpZisF/zLDA0zPMSvHdkr4UvCOqU",
        "a@gate",
        "http-server",
        "OS Login",
    ):
        assert way in added
    assert "a public address" in removed and "deployer's address" in removed


def test_a_steps_own_values_are_named_but_not_shown(edited):
    text = STACK + "  gpurig:steps: {login: {run: 'true', env: {TOKEN: hunter1}}}\n"
    shown = diff(*edited("steps.login.env.TOKEN=hunter2", text=text), "--json").stdout
    assert "Reruns login, verify." in shown and "hunter" not in shown


def test_a_base_that_is_empty_or_does_not_plan(edited, tmp_path):
    write(tmp_path, {"empty": "", "broken": "config: {gpurig:machine: {cloud: azure}}"})
    new, unknown = (stacks_of(edited()[0], "--base", tmp_path / name)["rig"] for name in ("empty", "broken"))
    assert (new["status"], new["machine"]["effect"], new["cost"]["before"]) == ("new", "create", None)
    assert (unknown["status"], unknown["steps"]) == ("unknown", [])
    assert "azure" in unknown["notes"][0]


def test_a_loose_base_shares_the_heads_lock_and_a_changed_pin_is_named(tmp_path):
    shipped, lock = (
        paths.ROOT / "stacks/Pulumi.gcp-t4-exla.yaml",
        (paths.ROOT / "tests/formats/lock-1.json").read_text(),
    )
    write(tmp_path, {"head/rig.lock.json": lock.replace("ca-certificates 2026.10.18", "ca-certificates 2027.1.1")})
    head, base = shutil.copy(shipped, tmp_path / "head/rig.yaml"), shutil.copy(shipped, tmp_path / "base.yaml")
    assert stacks_of(head, "--base", base)["rig"]["status"] == "unchanged"
    assert list(reruns(stacks_of(head, "--base", base, "--set=software.driver=595")["rig"])) == [
        "system_packages",
        "driver",
        "verify",
    ]
    write(tmp_path, {"rig.lock.json": lock})
    assert reruns(stacks_of(head, "--base", base)["rig"])["elixir"] == "`ca-certificates` 2026.10.18 → 2027.1.1"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["sandbx", "--base", "Pulumi.yaml"], 1, "Did you mean sandbox?"),
        (["--base", "Pulumi.yaml"], 1, "Name the stack"),
        (["", "--base", "Pulumi.yaml"], 1, "cannot be a stack's name"),
        (["sandbox", "--base", "Pulumi.yaml", "--preview", "absent.json"], 1, "no file absent.json"),
        pytest.param(["sandbox", "--base", "HEAD", "--fail-on", "cost"], 2, "'cost'", marks=pytest.mark.more),
    ],
)
def test_bad_arguments_name_the_remedy(arguments, status, said):
    result = diff(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert said in result.stderr


def assert_only_text(markdown):
    """Parsed as GitHub does, with what it links afterwards looked for in the text outside code spans."""
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    assert not {"html_block", "fence", "code_block", "heading_open"} & {block.type for block in blocks}
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    plain = " ".join(token.content for token in inline if token.type == "text")
    assert not re.search(r"[@#<>&|*_`\\]|GH-\d|deadbeef|www\.|://|:smile:", plain)
    assert "<!--" not in markdown and "\u202e" not in markdown


def test_text_from_a_stack_file_stays_text(edited):
    quoted = json.dumps(MARKUP)
    for edit in (f"machine={{cloud: {quoted}, {quoted}: 1}}", f"machine.image={MARKUP}", f"machine.gpu={MARKUP}"):
        markdown = diff(*edited(edit)).stdout
        assert "@ada" in markdown
        assert_only_text(markdown)
    markdown = diff(*edited("machine.labels={'@ada': 'www.example.com @bob'}", text=AWS)).stdout
    assert "| label `@ada` | none | `www.example.com` `@bob` |" in markdown


def test_so_does_any_piece_of_it():
    pieces = [MARKUP[start : start + size] for size in (1, 3, 12) for start in range(len(MARKUP))]
    assert_only_text("".join(f"- x {prose(piece)} {code(piece)}\n" for piece in pieces))


@pytest.mark.parametrize(
    ("stack", "edits"),
    [
        *((path.name.split(".")[1], ()) for path in sorted((paths.ROOT / "stacks").glob("Pulumi.*.yaml"))),
        ("mac-egpu", ("machine.allowReboot=true",)),
        ("mac-egpu", ("machine.allowReboot=false",)),
        ("sandbox", ("machine={cloud: host, address: lab, gpu: T4, allowDriverChange: true}", "software={}")),
        (
            "sandbox",
            ("machine={cloud: host, address: lab, gpu: T4, allowDriverChange: true, allowReboot: true}", "software={}"),
        ),
    ],
)
def test_a_step_declares_that_it_may_reboot_exactly_if_its_script_may(stack, edits):
    steps = plan_of(*edits, stack=stack).steps
    for step, payload in zip(steps, build_payloads(steps).values(), strict=True):
        job = json.loads(payload.stdin)
        asks = re.search("reboot_if_needed|request_reboot|reboot-requested", job["files"][job["script"]])
        assert step.may_reboot == bool(asks and step.parameters.get("ALLOW_REBOOT", "yes")), step.name
