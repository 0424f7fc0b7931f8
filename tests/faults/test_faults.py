"""A few seeded faults on one sandbox. docs/development.md says how to run the rest."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.needs import need_program, need_sandbox

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.more]
NUMBERS = "19 20 30 62"


def test_up_survives_or_recovers_from_each_of_a_few_faults(tmp_path):
    need_sandbox("nspawn")
    need_program("curl")
    results = tmp_path / "results.jsonl"
    command = [sys.executable, Path(__file__).parent, "--seed", "1", "--only", *NUMBERS.split(), "--results", results]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert done.returncode == 0, done.stdout
    struck = {json.loads(line)["kind"] for line in results.read_text().splitlines()}
    assert struck == {
        "killed provider",
        "cut connection",
        "killed up",
        "full disk",
        "huge output",
        "killed step",
        "apt lock",
    }
