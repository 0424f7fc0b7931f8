import re

import pytest
from support.plans import plan_of, refused_with

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.planner import make_plan

SHIPPED = (paths.ROOT / "stacks" / "Pulumi.gcp-t4-exla.yaml").read_text()


def plan_file(tmp_path, data):
    path = tmp_path / "Pulumi.gcp-t4-exla.yaml"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    file = stackfile.load(str(path))
    return make_plan(file.name, parse_spec(file.config))


@pytest.mark.parametrize(
    "data",
    [
        SHIPPED.replace("\n", "\r\n").encode("utf-8-sig"),
        SHIPPED.encode("utf-16"),
        SHIPPED.replace("gpu: T4", "gpu: nvidia-tesla-t4").replace("cloud: gcp", "cloud: GCP"),
        SHIPPED.replace("gpu: T4", "gpu: Tesla T4:1").replace("50GB", "50 gb").replace("100GB", "100"),
        re.sub(r"\[us-central1-a.*\]", "US-Central1-A", SHIPPED),
        SHIPPED.replace('"0.12"', "0.12"),
        SHIPPED.replace('"0.12"', "{Version: v0.12}"),
        SHIPPED.replace("gpurig:", ""),
        SHIPPED + "  gpurig:network:\n",
    ],
)
def test_spelling_and_encoding_do_not_change_the_plan(tmp_path, data):
    assert plan_file(tmp_path, data) == plan_of()


def test_a_framework_named_without_a_version_is_not_dropped(tmp_path):
    assert plan_file(tmp_path, SHIPPED.replace(' "0.12"', "")).software.frameworks == {"exla": "0.12.0"}


@pytest.mark.parametrize(
    ("data", "code", "told"),
    [
        ("", "bad-file", "no `config:` section"),
        ("config:\n\tgpurig:machine: {}", "bad-file", "line 2: Not valid YAML"),
        (SHIPPED + "  gpurig:disks: {}\n", "bad-file", "gpurig:disks appears twice"),
        ("config: caf\xe9".encode("latin-1"), "bad-file", "UTF-8"),
        (SHIPPED.replace("cloud: ", "cloud:\xa0"), "bad-file", "no-break spaces"),
        ("#" * 1_000_001, "too-large", "over 1 MB"),
        ("config:\n a: &a [*a]", "too-large", "nested aliases"),
        (
            "config:\n a0: &a0 {x: 1}\n"
            + "".join(f" a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(20)),
            "too-large",
            "nested aliases",
        ),
        ("config: {}", "missing-key", "machine: This key is required"),
        (SHIPPED + "    cudnn: 9.20\n", "invalid-value", 'may have been 9.20. Write "9.2" or "9.20"'),
        (SHIPPED + "    driver: 580.10\n", "invalid-value", "may have been 580.10"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, data, code, told):
    with refused_with(code, None, told):
        plan_file(tmp_path, data)


def test_every_mistake_is_reported_at_once_with_its_key_and_a_remedy():
    with pytest.raises(Refused) as refused:
        plan_of(
            "machine.memroy=30GB",
            "disks.boot=lots",
            "network.sshFrom=[nowhere]",
            "software.frameworks.exal=1",
            "disks.data=-5",
        )
    found = {problem.path: problem.fix for problem in refused.value.problems}
    assert found.keys() == {"machine.memroy", "disks.boot", "disks.data", "network.sshFrom", "software.frameworks.exal"}
    unknown = {problem.path for problem in refused.value.problems if problem.code == "unknown-key"}
    assert unknown == {"machine.memroy", "software.frameworks.exal"}
    assert found["machine.memroy"] == "Did you mean memory?"
    assert all(found.values())


def test_a_login_in_a_mirrors_address_is_refused_without_being_repeated():
    with refused_with("insecure", "mirrors.pypi", "A login in an address") as refused:
        plan_of("mirrors.pypi=https://me:hunter2@mirror.example/simple")
    assert "hunter2" not in str(refused.value)


def test_an_override_keeps_trailing_zeros_and_the_version_beside_it():
    assert plan_of("software.cuda=12.9", "software.cudnn=9.10").software.cudnn == "9.10.2.21"
    driver = plan_of("software.driver=595", "software.driver.source=runfile").software.driver
    assert (driver.version, driver.source) == ("595.71.05", "runfile")
