"""Reading `pulumi preview --json`. tests/engine/test_review.py has the real engine's."""

import json

import pytest
from support.plans import refused_with
from support.review import STACK, diff, write

from gpurig.review.compare import Review
from gpurig.review.engine import disagreements, read_preview
from gpurig.review.steps import StepChange

STEP = "gpurig:index:Bootstrap$command:remote:Command"
DRIVER_CHANGE = Review("rig", "changed", steps=[StepChange(name, "runs", "") for name in ("driver", "verify")])


def step(op, name, types=STEP, stack="rig", **inputs):
    urn = f"urn:pulumi:{stack}::gpurig::gpurig:index:Rig${types}::gpurig-{stack}-{name}"
    return {"op": op, "urn": urn, "newState": {"custom": True, "inputs": inputs}, "replaceReasons": ["triggers"]}


def saved(*steps, errors=()):
    diagnostics = [{"severity": "error", "message": f"error: {error}\n"} for error in errors]
    return json.dumps({"steps": steps, "diagnostics": diagnostics, "changeSummary": {}}, indent=4)


BOTH = [step("replace", "driver"), step("replace", "verify")]
VM, DISK = "gcp:compute/instance:Instance", "gcp:compute/disk:Disk"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_preview_is_read_as_shells_save_it(encoding):
    text = f"warning: using a plugin from $PATH\n{saved(*BOTH)}\nwarning: A new version is available.\n"
    preview = read_preview(text.replace("\n", "\r\n").encode(encoding), "file")
    assert ([one.name for one in preview.operations], preview.errors) == (["driver", "verify"], [])


@pytest.mark.parametrize(
    "text", [saved(*BOTH)[:-30], '{"resources": []}', '{"steps": [1]}', "Previewing update (rig):"]
)
def test_what_is_no_preview_is_refused(text):
    with refused_with("bad-file", "file", "pulumi preview --json"):
        read_preview(text.encode(), "file")


@pytest.mark.parametrize(
    ("text", "said"),
    [("", "wrote nothing"), ("error: passphrase must be set with PULUMI_CONFIG_PASSPHRASE\n", "CONFIG_PASS")],
)
def test_a_preview_that_never_began_has_failed(text, said):
    assert said in read_preview(text.encode(), "file").errors[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (saved(*BOTH), []),
        (saved(step("create-replacement", "driver"), *BOTH, step("delete-replaced", "driver")), []),
        (saved(*BOTH, step("replace", "cuda", triggers=["04da6b54-80e4-46f7-96ec-b56ff0331ba9"])), []),
        (saved(BOTH[0], errors=["no credentials"]), []),
        (saved(BOTH[0]), ["does not run `verify`"]),
        (saved(*BOTH, step("replace", "cuda")), ["also runs `cuda`"]),
        (saved(*BOTH, step("replace", "vm", VM), step("delete", "data", DISK)), ["replaces the machine", "data disk"]),
        (saved(step("create", "vm", VM), step("create", "cuda")), ["not deployed"]),
        (saved(*(step("replace", name, stack="other") for name in ("driver", "verify"))), ["stack `other`"]),
    ],
    ids=lambda value: "" if isinstance(value, str) else " ".join(value),
)
def test_disagreements(text, expected):
    found = disagreements(DRIVER_CHANGE, read_preview(text.encode(), "file"))
    assert all(part in line for part, line in zip(expected, found, strict=True))


def test_the_engines_replacement_fails_the_check_and_no_secret_is_shown(tmp_path):
    errors = [
        "cannot decode map[privateKey:{-----BEGIN OPENSSH PRIVATE KEY-----\nSECRET",
        "GET https://ada:SECRET@example.com/x?token=SECRET failed\nSECRET",
        "bad key b3BlbnNzaC1rZXktdjEAAAAASECRET+AAAA/AAAA",
    ]
    preview = saved(step("replace", "vm", VM, metadata="SECRET"), errors=errors)
    write(tmp_path, {"rig.yaml": STACK, "preview.json": preview})
    arguments = [tmp_path / "rig.yaml", "--base", tmp_path / "rig.yaml", "--preview", tmp_path / "preview.json"]
    result = diff(*arguments, "--fail-on", "replace", "--json")
    verdict = json.loads(result.stdout)["markdown"].splitlines()[0]
    assert "The preview failed. Pulumi disagrees." in verdict
    assert (result.exit_code, "--fail-on replace" in result.stderr) == (1, True)
    assert "cannot decode" in result.stdout and "SECRET" not in result.output
