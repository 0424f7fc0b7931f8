"""The forms of `machine.gpu`, and which machines meet them."""

import pytest

from gpurig.base.problems import Refused
from gpurig.planner.gpu_requests import gpu_memory, options_of, require_known_models, type_meets
from gpurig.planner.machine_types import all_types
from gpurig.spec.gpus import Gpu, parse_gpu_request
from gpurig.spec.values import Invalid

FORMS = {
    "24GB+": ["24GB+", "24 GB+", "24gb", ">=24GB", ">= 24 GB", "24GiB+", "24+ GB", "24G", "24GB or more", ["24GB+"]],
    "24GB+:2": ["24GB+:2", "2x 24GB+", "2 x 24 GB", "2x24gb", "24GB+ x2", "24GB+: 2", [{"24GB+": 2}]],
    "[L4, A10G]": [["L4", "A10G"], "L4, A10G", "[L4, A10G]", '["l4","a10g"]', "L4 or A10G", "L4|A10G", "L4,A10G,L4,"],
    "[L4:2, A100]": [["L4:2", "A100"], [{"L4": 2}, "A100-40GB"], "2x L4, nvidia-tesla-a100"],
    "[L4, 40GB+]": [["L4", "40GB+"], "L4 or 40GB or more"],
}


@pytest.mark.parametrize(("meant", "typed"), [(meant, one) for meant, forms in FORMS.items() for one in forms])
def test_a_choice_is_read_as_people_type_it(meant, typed):
    assert str(parse_gpu_request(typed)) == meant


@pytest.mark.parametrize("typed", ["A100 80GB", ["A100-80GB"], "[A100-80GB]", "A100-80GB, a100 80gb"])
def test_a_single_model_is_no_choice(typed):
    assert parse_gpu_request(typed) == Gpu("A100-80GB", 1)


@pytest.mark.parametrize(
    "typed", [24, "4090", "0GB+", "24GB+:0", "2x24GB+:2", "<24GB", "24MB+", [], "[]", ["L4", "none"], [["L4"]]]
)
def test_anything_else_is_refused(typed):
    with pytest.raises(Invalid):
        parse_gpu_request(typed)


def models(typed, cloud, or_more=False):
    options = options_of(parse_gpu_request(typed))
    return {one.gpu for one in all_types(cloud) for option in options if type_meets(option, one, or_more)}


def test_memory_is_that_of_one_gpu_in_that_machine():
    assert models("24GB+", "gcp") == {"L4", "A100", "A100-80GB", "H100", "RTX-PRO-6000"}
    assert models("41GB+:2", "gcp") == {"A100-80GB", "H100", "RTX-PRO-6000"}
    assert "V100" in models("32GB+:8", "aws") - models("32GB+:8", "gcp")


def test_more_gpus_than_asked_for_count_only_on_request():
    assert models("[H200, T4]", "gcp") == {"T4"}
    assert models("[H200, T4]", "gcp", or_more=True) == {"H200", "T4"}


@pytest.mark.parametrize("cloud", ["gcp", "aws"])
def test_the_memory_of_every_cloud_gpu_is_known(cloud):
    assert [one.name for one in all_types(cloud) if not gpu_memory(one.gpu, one.family)] == []


def test_a_misspelt_model_is_refused_with_the_nearest():
    with pytest.raises(Refused, match="A10G"):
        require_known_models(parse_gpu_request("L4, A1OG"))
