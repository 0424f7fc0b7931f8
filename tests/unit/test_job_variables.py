"""A job's variables: the options of `run`, the stack's own sections, and the masking of secrets."""

import itertools
from contextlib import nullcontext

import pytest
import typer
from support.plans import spec_of
from support.steps import hashes, sandbox_plan

from bootstrap.jobs.variables import Masker
from gpurig.base.problems import Refused
from gpurig.cli.job_variables import JobVariables, gather, without_secrets
from gpurig.cli.run import default_name
from gpurig.config import stackfile
from gpurig.plan.payload import build_payloads

CLEAN = "# note\nexport HF_TOKEN=hf_abc\nEPOCHS = 100 # note\nPEM=\"a\nb\"\nEMPTY=\nODD='${x} #y'\nN=${EPOCHS}0\n"
VALUES = {"HF_TOKEN": "hf_abc", "EPOCHS": "100", "PEM": "a\nb", "EMPTY": "", "ODD": "${x} #y", "N": "1000"}


def from_file(tmp_path, data):
    (tmp_path / "vars").write_bytes(data)
    return gather([tmp_path / "vars"], (), ())


@pytest.mark.parametrize(
    "data", [CLEAN.encode(), CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), f"\n\n{CLEAN}".rstrip().encode()]
)
def test_an_env_file_reads_the_same_however_it_was_saved(tmp_path, data):
    found = from_file(tmp_path, data)
    assert (found.values, found.secrets) == (VALUES, ["hf_abc"])


@pytest.mark.parametrize(
    ("data", "place"),
    [
        (b"A=1\n\nhf_t0ken\n", "line 3"),
        (b"A: t0ken\n", "line 1"),
        (b"A='t0ken\n", "line 1"),
        (b"my-name=t0ken\n", "line 1"),
        ("A=t0ken".encode("utf-16"), "vars"),
        (b"A=t0ken\0", "A"),
        (b"A=t0ken\n" * 200_000, "vars"),
    ],
    ids=range(7),
)
def test_a_bad_env_file_is_refused_by_its_line_and_never_quoted(tmp_path, data, place):
    with pytest.raises(Refused) as refused:
        from_file(tmp_path, data)
    assert (refused.value.problems[0].path.endswith(place), "t0ken" in str(refused.value)) == (True, False)


def test_what_looks_like_a_key_in_an_env_file_is_masked_and_a_setting_is_not(tmp_path):
    keys = "OPENAI_KEY=abcdefgh\nMINE=4f9a8b7c6d5e4f3a2b\nDB=postgres://me:pw@db/x\n"
    settings = (
        "MODEL=SmolLM2-135M-Instruct\nKEY_COLUMN=identifier\nLR=0.0000000000000000001\nTOKENIZER=bert-base-uncased"
    )
    found = from_file(tmp_path, f"{keys}{settings}\nRUN=finetune-2027-01-02\nCONFIG=train_config_v2.yaml".encode())
    assert found.secrets == [line.split("=")[1] for line in keys.split()]


def test_a_secret_is_never_quoted_even_if_its_value_is_typed_for_its_name(monkeypatch):
    monkeypatch.setenv("KEY", "T0KEN")
    assert gather((), ["KEY=plain"], ["KEY"]) == JobVariables({"KEY": "T0KEN"}, ["T0KEN"], ["T0KEN"])
    for typed in ("T0KEN", "hf_t0ken", "KEY=t0ken", "sk-t0ken"):
        with pytest.raises((Refused, typer.BadParameter)) as refused:
            gather((), (), [typed])
        assert "t0ken" not in str(refused.value).lower()


def test_a_token_after_env_leaves_the_command_and_the_job_is_named_after_its_program():
    found = JobVariables()
    command = without_secrets(["env", "WANDB_API_KEY=t0ken", "A=1", "accelerate", "B_TOKEN=x"], found)
    assert (command, found.secrets) == (["env", "A=1", "accelerate", "B_TOKEN=x"], ["t0ken"])
    assert default_name(command) == "accelerate"


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("env -u A HF_TOKEN=hf_abcdefgh ls", True),
        ("docker run -e HF_TOKEN=hf_abcdefgh a", True),
        ("login --token=declared-one", True),
        ("HF_TOKEN=hf_abcdefgh python a.py", False),
        ("python a.py eos_token=<|endoftext|> HF_TOKEN=$MY_OWN_ONE", False),
    ],
)
def test_no_other_token_stays_in_a_command(command, is_refused):
    found = JobVariables(declared=["declared-one"])
    with pytest.raises(Refused) if is_refused else nullcontext():
        assert "hf_" not in str(without_secrets(command.split(), found))


def test_a_secret_is_masked_wherever_the_reads_end_and_nothing_else_is_lost():
    secrets = [b"abab-t0ken", b"ken2abab", b"first line\nsecond line\n", b"https://me:pass-word@x/simple", b"1"]
    text = b"1 ababab-t0ken ken2abab-t0 second line pass-word abab"
    for one, two in itertools.combinations(range(len(text)), 2):
        masker = Masker(secrets)
        shown = b"".join(map(masker.add, (text[:one], text[one:two], text[two:]))) + masker.rest()
        assert shown == b"1 ab[secret] [secret]-t0 [secret] [secret] abab"


def test_output_is_not_held_back_for_a_secret_that_it_cannot_start():
    assert Masker([b"hf_t0ken"]).add(b"epoch 1\r") == b"epoch 1\r"


def test_a_new_value_reruns_no_step_that_installs():
    def triggers(token, stage):
        sections = {"software": {"frameworks": {"jax": "latest"}}, "steps": {"mine": "make"}}
        plan = sandbox_plan(secrets={"KEY": token}, env={"STAGE": stage}, **sections)
        assert token not in repr(plan) + str(hashes(plan))
        return {name: payload.trigger for name, payload in build_payloads(plan.steps).items()}

    before = triggers("t0ken", "a").items()
    for after in (triggers("t0ken-2", "a"), triggers("t0ken", "b")):
        assert {name for name, _ in before ^ after.items()} == {"variables", "verify"}


def test_every_value_under_secrets_is_one_and_a_name_is_in_one_section_only():
    spec = spec_of({"cloud": "sandbox"}, secrets={"PIN": 1234, "plain": "word"})
    assert sorted(secret.text for secret in spec.marked_secrets.values()) == ["1234", "word"]
    with pytest.raises(Refused, match=r"env\.A"):
        sandbox_plan(secrets={"A": "1"}, env={"A": "2"})


def test_a_secret_that_the_stack_file_shows_gets_a_warning(tmp_path):
    sections = "gpurig:secrets: {A: t0ken, B: {secure: x}}, gpurig:env: {HF_TOKEN: t0ken, C: c}"
    (tmp_path / "Pulumi.a.yaml").write_text(f"config: {{gpurig:machine: {{cloud: sandbox}}, {sections}}}")
    warnings = stackfile.load(str(tmp_path / "Pulumi.a.yaml")).warnings
    assert ([one.path for one in warnings], "t0ken" in str(warnings)) == (["secrets.A", "env.HF_TOKEN"], False)
