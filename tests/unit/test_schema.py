import json

import jsonschema
import pytest

from gpurig.base import paths
from gpurig.config import stackfile
from gpurig.config.schema import stack_file_schema

VALIDATOR = jsonschema.Draft202012Validator(stack_file_schema())


def test_the_committed_schema_is_current():
    VALIDATOR.check_schema(VALIDATOR.schema)
    assert json.loads((paths.ROOT / "docs" / "stack.schema.json").read_text()) == VALIDATOR.schema, (
        "run `gpurig schema`"
    )


@pytest.mark.parametrize(
    "overrides", [[], ["machine.zones=us-east1-c", "software.driver=580", "gcp:project=mine", "limits.hourlyCost=5"]]
)
@pytest.mark.parametrize("stack", ["gcp-t4-exla", "sandbox"])
def test_the_shipped_stacks_and_the_short_forms_pass(stack, overrides):
    VALIDATOR.validate(stackfile.load(stack, overrides).document)


@pytest.mark.parametrize(
    "override", ["machine.memroy=1", "machin.gpu=T4", "machine.cloud=azure", "software.driver.source=x"]
)
def test_a_wrong_key_or_choice_does_not(override):
    assert not VALIDATOR.is_valid(stackfile.load("gcp-t4-exla", [override]).document)
