"""One input for each kind of fault that the fuzzer has found, with what is said now."""

import copy

import pytest
from fuzz.targets import unpinned_lock
from support.plans import spec_of

from gpurig.base.problems import Refused
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.machine.sync import ignore
from gpurig.plan.lock import Lock
from gpurig.planner import draft_plan
from gpurig.spec.dockerignore import is_ignored, rules_of
from gpurig.spec.values import split_requirements


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "Pulumi.case.yaml").write_text(text)
        return stackfile.load(str(tmp_path / "Pulumi.case.yaml"), overrides)

    return load


_ALIASES_IN_ALIASES = "[&a0 []" + "".join(f", &a{n + 1} [*a{n}]" for n in range(40)) + "]"
UNREADABLE = {
    "!!bool x": "line 2: Not valid YAML: this is no bool",
    "!!timestamp 2026-13-45": "line 2: Not valid YAML: this is no timestamp; if it is text, put it in quotes",
    "!!map [a]": "line 2: Not valid YAML: expected a mapping",
    "!!int 0x" + "f" * 5000: "line 2: Not valid YAML: this number is too long",
    '"\\UFFFFFFFF"': "an escape stands for no character",
    "[" * 100: "nested over 30 deep",
    _ALIASES_IN_ALIASES: "nested over 30 deep",
    f"[&t {'x' * 10_000}{', *t' * 200}]": "over 1 MB",
}


@pytest.mark.parametrize("value", UNREADABLE, ids=lambda value: value[:12])
def test_yaml_that_cannot_be_built_is_refused_with_its_reason(load, value):
    with pytest.raises(Refused, match=UNREADABLE[value]):
        load(f"config:\n  gpurig:machine: {value}\n")


@pytest.mark.parametrize(
    ("override", "why"),
    [("a=" + "[" * 100, "nested over"), ("a=[&a [*a]]", "nested aliases"), ("a." * 999 + "a=1", "not KEY=VALUE")],
    ids=["brackets", "a loop", "keys"],
)
def test_an_override_has_the_limits_of_a_file(load, override, why):
    with pytest.raises(Refused, match=why):
        load("config: {}", override)


def test_an_override_does_not_reach_through_an_alias(load):
    file = load("config: {software: {cuda: &both {version: '9'}, cudnn: *both}}", "software.cuda.version=12")
    assert file.config["gpurig:software"] == {"cuda": {"version": "12"}, "cudnn": {"version": "9"}}


@pytest.mark.parametrize(
    ("sections", "why"),
    [
        ({"network": {"jumpHost": "a@" * 9000}}, "network: jumpHost is over 4000 characters long"),
        ({"ignoreRules": ["a"] * 9000}, "ignoreRules has over 2000 items"),
        ({"mirrors": {"pypi": "https://[::1"}}, "mirrors.pypi: This is not a web address"),
        ({"software": {"environments": {"a": {"packages": "a," * 9000}}}}, "over 2000 requirements"),
        ({"software": {"environments": {"a": {"packages": "a;" + "(" * 990}}}}, "is not a requirement"),
        ({"steps": {"a": {"script": "\udc80\x1b[2J"}}}, r"There is no \\udc80\\x1b\[2J in"),
        ({"a" * 9000: 1}, r"^a{200}\.\.\.a{200}: Unknown key"),
    ],
)
def test_an_outsize_or_unprintable_value_gets_a_short_plain_answer(sections, why):
    with pytest.raises(Refused, match=why) as refused:
        spec_of({"cloud": "gcp"}, **sections)
    assert len(str(refused.value)) < 1000
    assert str(refused.value).isprintable()


def test_a_long_script_is_no_outsize_value():
    assert len(spec_of({"cloud": "gcp"}, steps={"a": "true\n" * 9000}).steps["a"].text) == 45_000


def test_a_lock_that_lacks_a_part_is_blamed():
    stored = copy.deepcopy(unpinned_lock("Pulumi.gcp-t4-exla.yaml"))
    del stored["software"]["recipes"]["cuda"]["parameters"]["PREFIX"]
    with pytest.raises(Refused, match=r"case\.lock\.json: The lock holds what this gpurig cannot plan from"):
        draft_plan("case", parse_spec(stackfile.load("gcp-t4-exla").config), lock=Lock.model_validate(stored))


@pytest.mark.parametrize(
    ("machine", "why"), [({"os": "macos-99"}, "no macos-99 on aws"), ({"labels": {"a" * 9000: 1}}, "A label is over")]
)
def test_an_unknown_macos_or_a_huge_label_on_a_cloud_is_refused(machine, why):
    software = {"frameworks": {"jax": "latest"}, "environments": ["nlp"]}
    with pytest.raises(Refused, match=why):
        draft_plan("case", spec_of({"cloud": "aws", "gpu": "T4", **machine}, software=software))


def test_requirements_are_split_between_names_only():
    assert split_requirements("a[b,c]>=1,<2, d\n\ne") == ["a[b,c]>=1,<2", " d", "e"]


def test_a_dockerignore_of_many_stars_is_decided():
    rules = rules_of("*a" * 40 + "b\n" + "**/" * 500 + "c")
    verdicts = [
        is_ignored(name, rules) for name in ("b" + "a" * 99, "a" * 99 + "b", "c.d/" * 40 + "d", "d/" * 40 + "c")
    ]
    assert verdicts == [False, True, False, True]


def test_a_bracket_that_is_never_closed_stands_for_itself():
    rules = ignore.parse("a[b\n", 0)
    assert [ignore.is_ignored(rules, (name,), False) for name in ("a[b", "ab")] == [True, False]
