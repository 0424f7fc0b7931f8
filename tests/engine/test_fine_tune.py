"""One command takes the LoRA example from a uv project to its results, with real packages, buckets and a real model."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support.buckets import bucket_folder
from support.needs import need_program, need_sandbox
from uv import find_uv_bin

from gpurig.base import paths
from gpurig.sandbox import stack as sandbox

pytestmark = [pytest.mark.slow, pytest.mark.engine, pytest.mark.guest]
TOKEN = "hf_notARealT0kenButLongEnough"
SECTIONS = """
  gpurig:buckets:
    /mnt/data: gs://lessons/pairs
    /mnt/checkpoints: {url: s3://runs/lora, writable: true}
"""
# The token is made up, so it must not be sent with a download.
HUB = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
HUB["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"


def test_one_command_fine_tunes_a_model_and_leaves_the_machine_stopped(tmp_path, new_home):
    need_program("pulumi")
    need_sandbox("auto")
    folder = shutil.copytree(paths.ROOT / "examples/lora", tmp_path / "lora")
    shutil.move(folder / "data.jsonl", bucket_folder("gs://lessons/pairs"))
    train = folder / "train.py"
    train.write_text(train.read_text() + '    import os\n\n    print("token:", os.environ["HF_TOKEN"])\n')
    subprocess.run([find_uv_bin(), "lock", "--quiet", "--no-python-downloads"], cwd=folder, check=True)

    def gpurig(*arguments):
        command, variables = [sys.executable, "-P", "-m", "gpurig", *arguments], os.environ | {"HF_TOKEN": TOKEN}
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        print(done.stderr, done.stdout)
        assert (done.returncode, TOKEN in done.stdout + done.stderr) == (0, False)
        return done.stdout

    def fine_tune(steps):
        options = ("--secret", "HF_TOKEN", "--pull", "outputs", "--then", "stop")
        places = ("--data", "/mnt/data", "--checkpoints", "/mnt/checkpoints")
        shown = gpurig("run", *options, "--", "python", "train.py", *places, "--steps", str(steps))
        assert shown.endswith("token: [secret]\n")
        assert not sandbox.guest_of("sandbox").supervisor()
        [checkpoint] = bucket_folder("s3://runs/lora").rglob(f"step-{steps:08}.pt")
        # PyTorch's format is a zip file, whose checksums cover every tensor.
        with zipfile.ZipFile(checkpoint) as archive:
            assert (archive.testzip(), checkpoint.stat().st_size > 1e7) == (None, True)
        return shown, json.loads((folder / "outputs/metrics.json").read_text())["losses"]

    gpurig("init", ".")
    with (folder / "stacks/Pulumi.sandbox.yaml").open("a") as stack:
        stack.write(f"{SECTIONS}  gpurig:env: {json.dumps(HUB)}\n")
    try:
        _, losses = fine_tune(6)
        assert (len(losses), (folder / "outputs/adapter/adapter_model.safetensors").exists()) == (6, True)
        shown, more = fine_tune(12)
        assert ("Resuming after step 6" in shown, more[:6], sum(more[-3:]) < sum(more[:3])) == (True, losses, True)
    finally:
        gpurig("down", "--yes", "--delete-data")
