"""One input for each kind of fault that the fuzzer has found, with what is said now."""

import copy

import pytest
from fuzz.targets import unpinned_lock
from support.plans import refused_with, spec_of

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
    "!!bool x": ("bad-file", "line 2: .* not a valid bool"),
    "!!timestamp 2026-13-45": ("bad-file", "line 2: .* not a valid timestamp; if it is text, put it in quotes"),
    "!!map [a]": ("bad-file", "line 2: .* expected a mapping"),
    "!!int 0x" + "f" * 5000: ("bad-file", "line 2: .* this number is too long"),
    '"\\UFFFFFFFF"': ("bad-file", "an escape stands for no character"),
    "[" * 100: ("too-large", "nested over 30 deep"),
    _ALIASES_IN_ALIASES: ("too-large", "nested over 30 deep"),
    f"[&t {'x' * 10_000}{', *t' * 200}]": ("too-large", "over 1 MB"),
}


@pytest.mark.parametrize("value", UNREADABLE, ids=lambda value: value[:12])
def test_yaml_that_cannot_be_built_is_refused_with_its_reason(load, value):
    code, why = UNREADABLE[value]
    with refused_with(code, None, why):
        load(f"config:\n  gpurig:machine: {value}\n")


@pytest.mark.parametrize(
    ("override", "code", "path", "why"),
    [
        ("a=" + "[" * 100, "too-large", "a", "nested over"),
        ("a=[&a [*a]]", "too-large", "a", "nested aliases"),
        ("a." * 999 + "a=1", "usage", "--set", "KEY=VALUE"),
    ],
    ids=["brackets", "a loop", "keys"],
)
def test_an_override_has_the_limits_of_a_file(load, override, code, path, why):
    with refused_with(code, path, why):
        load("config: {}", override)


def test_an_override_does_not_reach_through_an_alias(load):
    file = load("config: {software: {cuda: &both {version: '9'}, cudnn: *both}}", "software.cuda.version=12")
    assert file.config["gpurig:software"] == {"cuda": {"version": "12"}, "cudnn": {"version": "9"}}


@pytest.mark.parametrize(
    ("sections", "code", "why"),
    [
        ({"network": {"jumpHost": "a@" * 9000}}, "too-large", "network: jumpHost is over 4000 characters long"),
        ({"ignoreRules": ["a"] * 9000}, "too-large", "ignoreRules has over 2000 items"),
        ({"mirrors": {"pypi": "https://[::1"}}, "invalid-value", "mirrors.pypi: This is not a web address"),
        ({"software": {"environments": {"a": {"packages": "a," * 9000}}}}, "too-large", "over 2000 requirements"),
        (
            {"software": {"environments": {"a": {"packages": "a;" + "(" * 990}}}},
            "invalid-value",
            "is not a requirement",
        ),
        ({"ignoreRules": ["a\udc80"]}, "invalid-value", "ignoreRules: This text is not valid Unicode"),
        ({"buckets": {"a" * 9000: "gs://data"}}, "invalid-value", "is not a full path"),
        ({"steps": {"a": {"script": "\udc80\x1b[2J"}}}, "not-found", r"There is no \\udc80\\x1b\[2J in"),
        ({"a" * 9000: 1}, "unknown-key", r"^a{200}\.\.\.a{200}: "),
    ],
)
def test_an_outsize_or_unprintable_value_gets_a_short_plain_answer(sections, code, why):
    with refused_with(code, None, why) as refused:
        spec_of({"cloud": "gcp"}, **sections)
    assert len(str(refused.value)) < 1000
    assert str(refused.value).isprintable()


def test_a_long_script_is_no_outsize_value():
    assert len(spec_of({"cloud": "gcp"}, steps={"a": "true\n" * 9000}).steps["a"].text) == 45_000


def test_a_lock_that_lacks_a_part_is_blamed():
    stored = copy.deepcopy(unpinned_lock("Pulumi.gcp-t4-exla.yaml"))
    del stored["software"]["recipes"]["cuda"]["parameters"]["PREFIX"]
    with refused_with("stored-data", "case.lock.json"):
        draft_plan("case", parse_spec(stackfile.load("gcp-t4-exla").config), lock=Lock.model_validate(stored))


@pytest.mark.parametrize(
    ("machine", "code", "path"),
    [({"os": "macos-99"}, "unsupported", "machine.os"), ({"labels": {"a" * 9000: 1}}, "too-large", "machine.labels")],
)
def test_an_unknown_macos_or_a_huge_label_on_a_cloud_is_refused(machine, code, path):
    software = {"frameworks": {"jax": "latest"}, "environments": ["nlp"]}
    with refused_with(code, path):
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
