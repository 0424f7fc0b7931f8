"""Plans for Theano and the ready-made environments."""

import re

import pytest
from support.plans import draft, plan_of

from gpurig.base.problems import Refused
from gpurig.catalog import catalog

T4 = {"cloud": "aws", "gpu": "T4"}
CPU = {"cloud": "sandbox", "gpu": "none"}
WITH_HEADERS = {"version": "10.2", "source": "nvidia"}


def step(plan, name):
    return next(step for step in plan.steps if step.name == name)


def refusal(machine, **software):
    try:
        [problem] = draft(machine, software=software).unbuildable
    except Refused as refused:
        [problem] = refused.problems
    return problem


@pytest.fixture(scope="module")
def workbench():
    return plan_of(stack="aws-t4-nlp")


def test_on_a_host_theano_and_its_toolkit_stay_in_our_folder_and_need_no_root():
    plan = plan_of("machine.gpu=V100", stack="host-theano")
    theano = step(plan, "theano")
    assert not any(step.as_root for step in plan.steps)
    assert (theano.built_on, theano.parameters["DEVICE"]) == (("cuda", "cudnn"), "cuda")
    for name in ("cuda", "cudnn"):
        assert step(plan, name).parameters["PREFIX"] == f"{plan.host.folder}/{theano.parameters[name.upper()]}"


def test_beside_tensorflow_theano_and_skip_thoughts_share_a_toolkit_of_their_own(workbench):
    for name in ("theano", "env-skip-thoughts"):
        assert step(workbench, name).built_on == ("cuda-theano", "cudnn-theano")
        assert step(workbench, name).parameters["CUDA"].startswith("cuda-10.2")


def test_cudnn_on_a_gpu_needs_headers_and_the_switch_does_without_both():
    assert "`source: nvidia`" in refusal(T4, cuda="10.2", frameworks={"theano": "1.0"}).fix
    plan = draft(T4, software={"cuda": "10.2", "frameworks": {"theano": {"useCudnn": False}}})
    assert (step(plan, "theano").parameters["DEVICE"], step(plan, "theano").parameters["CUDNN"]) == ("cuda", "")


def test_a_rehearsal_sets_theano_to_the_cpu():
    assert step(plan_of("rehearsal.sshPort=22", stack="aws-t4-nlp"), "theano").parameters["DEVICE"] == "cpu"


def test_packages_for_an_old_python_go_to_conda_and_none_to_uv():
    packages = ["H5py", "pandas == 0.24.*", "nose>=1.3, <2"]
    plan = draft(CPU, software={"frameworks": {"theano": {"packages": packages}}, "environments": ["syntaxnet"]})
    assert plan.software.recipes["theano"].conda[-3:] == ("h5py", "pandas 0.24.*", "nose >=1.3,<2")
    assert not plan.software.recipes["theano"].pypi + plan.software.recipes["env-syntaxnet"].pypi


@pytest.mark.parametrize(
    ("machine", "software", "code", "words"),
    [
        (
            CPU,
            {"frameworks": {"theano": {"packages": ["ipython[all]"]}}},
            "invalid-value",
            "theano.packages: .*no extra",
        ),
        (CPU, {"frameworks": {"theano": {"python": "3.12"}}}, "incompatible", "theano.python: .*2.7.*PyTensor"),
        (CPU, {"environments": {"lda2vec": {"python": "3.8"}}}, "incompatible", "lda2vec.python: .*only on Python 2.7"),
        (CPU, {"environments": ["nlp"]}, "missing-key", "nlp: .*Keras.*tensorflow"),
        (CPU, {"environments": ["nlp"], "frameworks": {"tensorflow": "2.13"}}, "missing-key", "nlp: .*tensorflow 2.16"),
        (
            CPU,
            {"environments": {"nlp": {"python": "3.9"}}, "frameworks": {"jax": "latest"}},
            "incompatible",
            "nlp.python: .*3.12",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_its_key_and_a_remedy(machine, software, code, words):
    problem = refusal(machine, **software)
    assert problem.code == code and re.search(words, str(problem))


def test_the_workbench_has_its_backends_wheels_but_not_its_packages():
    frameworks = {"tensorflow": {"packages": ["einops"]}}
    recipes = draft(
        T4, software={"frameworks": frameworks, "environments": {"nlp": {"packages": "tqdm"}}}
    ).software.recipes
    nlp, tensorflow = recipes["env-nlp"], recipes["tensorflow"]
    assert (nlp.pypi[0], nlp.constraints) == (tensorflow.pypi[0], tensorflow.constraints)
    assert {"spacy", "tqdm", "einops"} & set(nlp.pypi) == {"spacy", "tqdm"}


def test_the_plan_names_what_differs_from_the_originals(workbench):
    said = " ".join(problem.message for problem in workbench.problems)
    assert all(word in said for word in ("pynose", "ColumnTransformer", "Bazel", "weights"))


def test_skip_thoughts_on_a_gpu_machine_without_theano_warns_of_the_cpu():
    plan = draft(T4, software={"environments": ["skip-thoughts"]})
    assert step(plan, "env-skip-thoughts").parameters["DEVICE"] == "cpu"
    assert any(problem.severity == "warning" and "CPU" in problem.message for problem in plan.problems)


def test_every_file_and_revision_is_pinned_and_no_recipe_holds_an_address(workbench):
    entries = [*catalog().research.values(), *catalog().theano.releases.values()]
    for pins in [*(entry.pip for entry in entries), *catalog().shared_pins.values()]:
        assert all(re.fullmatch(r"[\w-]+==[\d.]+ [0-9a-f]{64}", pin) for pin in pins)
    for name in ("lda2vec", "skip-thoughts"):
        parameters = step(workbench, f"env-{name}").parameters
        assert re.fullmatch("[0-9a-f]{40}", parameters["REVISION"])
        assert parameters["REPOSITORY"].startswith("https://github.com/")
    assert "://" not in repr(workbench.software.recipes)
