"""The solver first drops what fails without a machine. That is sound only while no rule is kinder to some machine."""

from itertools import product

import pytest

from gpurig.catalog import catalog
from gpurig.compat import solver
from gpurig.compat.request import known_versions
from gpurig.compat.rules import Platform


@pytest.mark.parametrize(
    "on",
    [
        Platform("T4", "debian-12", None, "3.12", "nvidia", "conda-forge"),
        Platform("H100", "ubuntu-24.04", "6.8", None, "distro", "nvidia"),
        Platform(None, "macos-10.13", None, "2.7", None, "nvidia"),
    ],
)
def test_what_is_found_without_a_machine_is_found_on_one(on):
    releases = [(None, None), *((name, one) for name in catalog().frameworks for one in known_versions(name))]
    choices = [solver.Choice(*release, cuda) for release, cuda in product(releases, known_versions("cuda"))]
    choices += [solver.Choice(None, None, *pair) for pair in product(known_versions("cuda"), known_versions("cudnn"))]
    for choice in choices:
        assert set(solver._findings(solver._ANYWHERE, choice)) <= set(solver._findings(on, choice)), choice
