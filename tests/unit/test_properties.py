"""Seeded random requests and stack files."""

import random
import re

import pytest
import yaml
from support.plans import spec_of

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.catalog import catalog
from gpurig.compat.judge import judge, values_of
from gpurig.compat.request import VersionRequest, known_versions
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.planner import draft_plan

FACTS = catalog()


def random_request(dice):
    choices = {"gpu": [*FACTS.gpus], "os": [name for name, system in FACTS.os.items() if system.toolkits]}
    choices |= {key: known_versions(key) for key in ("driver", "cuda", "cudnn")}
    values = {key: dice.choice(options) for key, options in choices.items() if dice.random() < 0.4}
    for name in dice.sample([*FACTS.frameworks], dice.choice([0, 1, 1, 1, 2])):
        values[name] = dice.choice(["latest", dice.choice(known_versions(name))])
    return VersionRequest(values | {"cuda_source": dice.choice(["nvidia", "conda-forge"])})


@pytest.mark.parametrize("seed", range(3))
def test_every_solution_passes_check_and_every_fix_works(seed):
    dice, verdicts = random.Random(seed), []
    for _ in range(25):
        request = random_request(dice)
        judgement = judge(request)
        verdicts.append(judgement.verdict)
        if judgement.solution:
            in_full = request.changed(values_of(judgement.solution))
            assert judge(in_full).verdict == judgement.verdict, request
        else:
            assert judgement.findings, request
            assert judge(request.changed(judgement.nearest)).verdict == "works", request
    assert {"works", "fails"} <= set(verdicts)


def random_stack(dice):
    machine = {
        "cloud": "gcp",
        "gpu": dice.choice(["T4", "V100", "L4", "A100"]),
        "os": dice.choice(["debian-12", "debian-13", "ubuntu-24.04"]),
    }
    software = {
        key: {"version": dice.choice(known_versions(key)[:20])}
        for key in ("driver", "cuda", "cudnn")
        if dice.random() < 0.4
    }
    name = dice.choice([*FACTS.frameworks])
    return machine, software | {"frameworks": {name: {"version": dice.choice(known_versions(name))}}}


@pytest.mark.parametrize("seed", range(2))
def test_a_refused_stack_plans_once_its_fix_is_followed_to_the_letter(seed, tmp_path):
    dice, followed, path = random.Random(seed), 0, tmp_path / "Pulumi.test.yaml"
    for _ in range(15):
        machine, software = random_stack(dice)
        path.write_text(yaml.safe_dump({"config": {"gpurig:machine": machine, "gpurig:software": software}}))
        try:
            draft_plan("test", spec_of(machine, software=software))
        except Refused as refused:
            advice = re.findall(r'(set|remove) ([\w.]*\w)(?: to "?([\w.-]*\w))?', refused.problems[0].fix)
            assert advice, refused
            edits = [f"{key}.version={value}" if value[:1].isdigit() else f"{key}={value}" for _, key, value in advice]
            draft_plan("test", parse_spec(stackfile.load(str(path), edits).config))
            followed += 1
    assert followed > 3


SPELLINGS = {
    "gpu": ["T4", "t4", "Tesla T4", "nvidia-tesla-t4", "NVIDIA T4:1", " T4 : 1"],
    "os": ["debian-12", "Bookworm", "Debian 12", "debian12", "debian_12.5"],
    "size": ["50GB", "50G", "50 gb", "50GiB", 50, "50", "51200 MB"],
    "zones": [["us-east1-c"], "us-east1-c", "US-EAST1-C"],
    "sources": [["auto", "192.0.2.1"], "Auto, 192.0.2.1/32"],
    "cuda": ["12.9", 12.9, "v12.9", "cu129", {"version": "12.9", "source": "Conda-Forge"}],
    "mtu": [1500, "1500"],
    "limit": [5, "5", "$5.00"],
}


def spelt(pick, key):
    machine = {
        key("cloud"): pick(["gcp", "GCP"]),
        key("gpu"): pick(SPELLINGS["gpu"]),
        key("os"): pick(SPELLINGS["os"]),
        key("zones"): pick(SPELLINGS["zones"]),
    }
    return spec_of(
        machine,
        disks={key("boot"): pick(SPELLINGS["size"])},
        network={key("sshFrom"): pick(SPELLINGS["sources"]), key("mtu"): pick(SPELLINGS["mtu"])},
        software={
            key("cuda"): pick(SPELLINGS["cuda"]),
            "frameworks": {pick(["pytorch", "PyTorch", "torch"]): pick(["2.14", 2.14])},
        },
        limits={key("hourlyCost"): pick(SPELLINGS["limit"])},
    )


def test_spelling_does_not_change_a_plan():
    dice, clean = random.Random(0), draft_plan("test", spelt(lambda options: options[0], str))

    def key(name):
        return dice.choice([name, name.upper(), name.title(), re.sub("([A-Z])", r"_\1", name).lower()])

    for _ in range(40):
        assert draft_plan("test", spelt(dice.choice, key)) == clean


CASE_MATTERS = "address|url|images|labels|packages|revision|project|run|health"
RESAVED = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell's >": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "trailing spaces, no last newline": lambda text: text.replace("\n", "  \n").rstrip().encode(),
    "four spaces": lambda text: re.sub("(?m)^ +", lambda indent: indent[0] * 2, text).encode(),
    "no quotes": lambda text: text.replace('"', "").encode(),
    "curly quotes": lambda text: re.sub('"(.*?)"', "\u201c\\1\u201d", text).encode(),
    "capitals": lambda text: re.sub(
        f"(?m)^    (?!.*(?:{CASE_MATTERS}):).*$", lambda line: line[0].upper(), text
    ).encode(),
}


@pytest.mark.parametrize("how", RESAVED)
@pytest.mark.parametrize("shipped", sorted((paths.ROOT / "stacks").glob("Pulumi.*.yaml")), ids=lambda path: path.name)
def test_a_shipped_stack_saved_another_way_gives_the_same_plan(shipped, how, tmp_path):
    (tmp_path / shipped.name).write_bytes(RESAVED[how](shipped.read_text()))
    clean, resaved = (stackfile.load(str(path)) for path in (shipped, tmp_path / shipped.name))
    assert draft_plan("test", parse_spec(resaved.config)) == draft_plan("test", parse_spec(clean.config))
