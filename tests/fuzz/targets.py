"""Each target makes one case from the dice: a call that must end in an answer or a refusal.

A case returns whether its input was accepted. It runs in a folder of its own.
"""

import contextlib
import copy
import gzip
import io
import json
from functools import cache, partial
from pathlib import Path

import typer
from fuzz import mutate, samples, stacks

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.catalog import catalog
from gpurig.cli.app import app
from gpurig.cli.job_variables import gather
from gpurig.compat.request import known_versions
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.doctor.causes import causes
from gpurig.machine.sync import ignore
from gpurig.plan.lock import Lock, machine_request, software_request
from gpurig.planner import draft_plan

STACK = "Pulumi.case.yaml"
MAX_COMPLAINT = 20_000
_command = cache(partial(typer.main.get_command, app))


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def gpurig(args, files=None):
    """The streams are as strict as a terminal's."""
    write(files or {})
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", errors) for errors in ("strict", "backslashreplace"))
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            _command().main(args, "gpurig")
    except SystemExit as ended:
        status = ended.code
    finally:
        for name in files or ():
            Path(name).unlink()
        write({name: samples.FILES[name] for name in files or () if name in samples.FILES})
    out.flush(), err.flush()
    said, complained = out.buffer.getvalue(), err.buffer.getvalue()
    assert status in (0, 1, 2), f"exit status {status}"
    assert status == 0 or said or complained, "failed in silence"
    if "--json" in args and status != 2:
        json.loads(said, parse_constant=_not_json)
    if args[0] == "import" and status == 0 and "--json" not in args:
        assert gpurig(["plan", STACK], {STACK: said}), "wrote a stack that does not plan"
    return status == 0


def _not_json(constant):
    raise AssertionError(f"{constant} is not JSON")


def program(config):
    """As the Pulumi program and `GpuMachine` read a config, with no stack file before it."""
    try:
        plan = draft_plan("case", parse_spec(config, Path.cwd()))
    except Refused as refused:
        assert refused.problems and all(problem.message for problem in refused.problems), "refused without a reason"
        assert max(len(str(problem)) for problem in refused.problems) < MAX_COMPLAINT, "a refusal is too long to read"
        return False
    # Pulumi sends all of this as UTF-8.
    json.dumps(
        plan, default=lambda one: vars(one) if hasattr(one, "__dict__") else str(one), ensure_ascii=False
    ).encode()
    return True


def _maybe_json(dice):
    return ["--json"] * dice.randint(0, 1)


def stack_file(dice):
    return partial(gpurig, ["plan", STACK, *_maybe_json(dice)], {STACK: mutate.saved(dice, stacks.file_text(dice))})


def values(dice):
    return partial(program, stacks.config(dice))


def one_value(dice):
    path, value = dice.choice([*stacks.keys()]), dice.choice(stacks.odd_values())
    return partial(program, stacks.put(stacks.shipped(dice), path, value))


def named_files(dice):
    name = dice.choice([name for name, content in samples.FILES.items() if content])
    content = mutate.saved(dice, mutate.text(dice, samples.FILES[name], samples.GLOB_WORDS))
    return partial(gpurig, ["plan", STACK], {STACK: samples.WITH_FILES, name: content})


def _overrides(dice):
    for path, value in stacks.edits(dice):
        typed = value if isinstance(value, str) else json.dumps(value, default=str, skipkeys=True)
        typed = f"[{dice.choice(stacks.YAML_WORDS)}]" if dice.random() < 0.1 else typed
        override = f"{'.'.join(key for key in path if key != 0).removeprefix('gpurig:')}={typed}"
        yield "--set=" + mutate.argument(mutate.text(dice, override, ["a."]) if dice.random() < 0.2 else override)


def overrides(dice):
    stack = str(paths.ROOT / "stacks" / dice.choice([*stacks.SHIPPED]))
    command = dice.choice([["plan", stack], ["diff", stack, "--base", stack]])
    if dice.random() < 0.05:
        command = ["plan", mutate.argument(mutate.text(dice, "no-such-stack"))]
    return partial(gpurig, [*command, *_overrides(dice), *_maybe_json(dice)])


def check(dice):
    framework = dice.choice([*catalog().frameworks])
    good = {key: known_versions(key) for key in ("driver", "cuda", "cudnn")}
    good |= {"gpu": [*catalog().gpus], "os": [*catalog().os], "python": samples.GOOD_VALUES["python"]}
    good |= {"kernel": ["6.1.0-18-amd64", "5.15.0-1040-gcp", "6"], "cuda-source": ["nvidia", "conda-forge"]}
    good["framework"] = [
        f"{framework}={version}{end}" for version in known_versions(framework) for end in ("", "+cu126")
    ]
    flags = {flag: dice.choice(good[flag]) for flag in dice.sample([*good], dice.randint(1, 5))}
    spoilt = dice.choice([*flags])
    flags[spoilt] = dice.choice([mutate.text(dice, flags[spoilt]), dice.choice(samples.GOOD_VALUES["driver"])])
    args = [mutate.argument(f"--{flag}={value}") for flag, value in flags.items()]
    return partial(gpurig, ["check", *args, *_maybe_json(dice)])


def offers(dice):
    good = {"gpu": ["L4", "24GB+", "H100:8", "[L4, T4]"], "cloud": ["gcp", "aws"], "region": ["eu", "us-east-1a"]}
    flags = {flag: dice.choice(good[flag]) for flag in dice.sample([*good], dice.randint(1, 3))}
    if dice.random() < 0.7:
        spoilt = dice.choice([*flags])
        flags[spoilt] = mutate.text(dice, flags[spoilt])
    args = [mutate.argument(f"--{flag}={value}") for flag, value in flags.items()]
    return partial(gpurig, ["offers", *args, *["--spot"] * dice.randint(0, 1), *_maybe_json(dice)])


def _has_variables(content):
    write({"case.env": content})
    try:
        return bool(gather([Path("case.env")], [], []).values)
    except Refused:
        return False


def env_file(dice):
    return partial(_has_variables, mutate.saved(dice, mutate.text(dice, samples.ENV_FILE, ["${", "${A}", "export "])))


def paste(dice):
    content = mutate.saved(dice, mutate.text(dice, dice.choice(samples.PASTES), samples.PASTE_WORDS))
    return partial(gpurig, ["import", "paste.txt", *_maybe_json(dice)], {"paste.txt": content})


def log(dice):
    phrases = [phrase for cause in causes().values() for rule in cause.rules for phrase in rule.phrases]
    lines = [
        dice.choice(samples.LOG_LINES) + dice.choice(["", dice.choice(phrases)]) for _ in range(dice.randint(1, 6))
    ]
    content = mutate.saved(dice, mutate.text(dice, "\n".join(lines), samples.LOG_LINES))
    if dice.random() < 0.2:
        content = bytearray(gzip.compress(content, mtime=0))
        content[(at := dice.randrange(len(content))) : at + dice.choice([0, 1, 999])] = b"\xff" * dice.randint(0, 1)
    return partial(gpurig, ["doctor", "--log", "case.log", *_maybe_json(dice)], {"case.log": bytes(content)})


@cache
def unpinned_lock(name):
    """A shipped stack's lock without the pins, which would take the package indexes."""
    file = stackfile.load(str(paths.ROOT / "stacks" / name))
    spec = parse_spec(file.config, file.folder)
    plan = draft_plan("case", spec)
    requests = {"machine_request": machine_request(spec), "software_request": software_request(spec)}
    lock = Lock(**requests, type=plan.machine.type, zone=plan.machine.zone, software=plan.software)
    return json.loads(lock.model_dump_json())


def lock(dice):
    name = dice.choice([*stacks.SHIPPED])
    stored = copy.deepcopy(unpinned_lock(name))
    if dice.random() < 0.2:
        content = mutate.text(dice, json.dumps(stored, indent=2), ["[" * mutate.LONG, "<<<<<<< HEAD\n", "9" * 5000])
    else:
        section, key = dice.choice(list(mutate.places(dice.choice([stored, stored["software"]]))))
        old = section.pop(key)
        odd = dice.choice([dice.choice(mutate.shapes()), mutate.text(dice, str(old)), "99", "1.2"])
        if isinstance(section, list):
            section.insert(key, odd)
        else:
            section |= dice.choice([{key: odd}, {key: odd}, {mutate.word(dice): old}, {}])
        content = json.dumps(stored)
    files = {STACK: stacks.SHIPPED[name], "case.lock.json": mutate.saved(dice, content)}
    return partial(gpurig, ["plan", STACK, *_maybe_json(dice)], files)


def _keeps_all(content):
    try:
        rules = ignore.parse_file(content, 0, ".gitignore")
    except Refused:
        return False
    names = [("src", "a.py"), ("a" * 255,), ("a",) * 100, ("\udc80", "a\nb")]
    return not [path for path in names for is_folder in (True, False) if ignore.is_ignored(rules, path, is_folder)]


def ignore_rules(dice):
    return partial(_keeps_all, mutate.saved(dice, mutate.text(dice, samples.GITIGNORE, samples.GLOB_WORDS)))


_OF_STACKS = (stack_file, values, one_value, named_files, overrides, lock)
TARGETS = {target.__name__: target for target in (*_OF_STACKS, check, offers, env_file, paste, log, ignore_rules)}
