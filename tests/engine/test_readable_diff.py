"""What a reviewer reads in `pulumi preview --diff`."""

import re

import pytest
import yaml

from gpurig.config import stackfile

pytestmark = pytest.mark.engine


def test_a_new_machine_fits_a_comment_and_a_new_cudnn_reads_as_that_version(world):
    project = world.project("ours")

    def diff(*overrides):
        config = stackfile.load("gcp-t4-exla", overrides).config
        sections = {key.removeprefix("gpurig:"): value for key, value in config.items()}
        project.write("gcp-t4-exla", **yaml.safe_load(yaml.safe_dump(sections)))
        shown = project.pulumi("preview", "--diff", "--stack", "gcp-t4-exla").ok().output
        print(shown)
        assert max(map(len, shown.splitlines())) <= 400
        return shown

    project.pulumi("stack", "init", "gcp-t4-exla").ok()
    new = diff("software.cudnn=9.14.0.64")
    assert len(new.encode()) < 30_000
    assert re.search(r'gpu +: "T4"', new) and re.search(r"hourlyCost +: 0\.\d+", new) and "set -Eeuo" not in new

    project.bare_up("gcp-t4-exla").ok()
    changed = diff("software.cudnn=9.12.0.46")
    assert len(changed.encode()) < 5_000
    moves = set(re.findall(r'"(.*)" => "(.*)"', changed))
    assert {move for move in moves if not re.fullmatch("[0-9a-f]{16}", move[0])} == {("9.14.0.64", "9.12.0.46")}
    assert "3 to replace" in changed
