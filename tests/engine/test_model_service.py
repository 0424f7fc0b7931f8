"""A real model server, which a project's own script starts, answers through the tunnel of a sandbox."""

import json
import os
import subprocess
import sys
import urllib.request
from itertools import takewhile
from pathlib import Path

import pytest
import yaml
from support.index import write
from support.needs import need_program, need_sandbox

pytestmark = [pytest.mark.slow, pytest.mark.engine, pytest.mark.guest]
GPURIG = [sys.executable, "-P", "-m", "gpurig"]
FILES = {
    "requirements.txt": "gguf\nhuggingface_hub\nml_dtypes\nsafetensors\n",
    "serve.py": (Path(__file__).parents[1] / "support/model_service.py").read_text(),
}
HUB = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
LLM = {
    "run": ["python", "serve.py"],
    "port": 8000,
    "health": "/health",
    "env": {"MODEL": "HuggingFaceTB/SmolLM2-135M-Instruct", **HUB},
}


def completion(folder, *what):
    with subprocess.Popen([*GPURIG, "tunnel", "sandbox", *what, "--json"], cwd=folder, stdout=subprocess.PIPE) as ssh:
        try:
            printed = json.loads(b"".join(takewhile(lambda line: line != b"}\n", ssh.stdout)) + b"}")
            [tunnel] = printed["tunnels"]
            assert (tunnel["name"], printed["problems"]) == ("llm", [])
            asked = json.dumps({"prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}).encode()
            request = urllib.request.Request(
                f"{tunnel['url']}v1/completions", asked, {"Content-Type": "application/json"}
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as reply:
                return json.load(reply)["choices"][0]["text"]
        finally:
            ssh.terminate()


def test_llama_cpp_answers_through_the_tunnel_also_after_a_stop_and_start(tmp_path):
    need_program("pulumi")
    need_sandbox("auto")
    folder = write(tmp_path / "demo", FILES)

    def gpurig(*arguments, status=0):
        done = subprocess.run([*GPURIG, *arguments], cwd=folder, capture_output=True, text=True)
        print(done.stdout + done.stderr)
        assert done.returncode == status
        return done.stdout

    gpurig("init")
    [file] = folder.rglob("Pulumi.sandbox.yaml")
    stack = yaml.safe_load(file.read_text())
    stack["config"]["gpurig:software"]["tools"] = ["llama.cpp"]
    stack["config"] |= {"gpurig:services": {"llm": LLM}, "gpurig:limits": {"idleStop": "1h"}}
    file.write_text(yaml.safe_dump(stack))
    try:
        checks = json.loads(gpurig("up", "sandbox", "--yes", "--json"))["verify"]["checks"]
        assert {check["name"]: check["status"] for check in checks}["service-llm"] == "passed"
        assert "Paris" in completion(folder, "llm")
        assert "Service llm (port 8000): healthy" in gpurig("status", "sandbox")
        assert "its folder is /data/demo" in gpurig("logs", "sandbox", "llm", "--no-follow")
        gpurig("stop", "sandbox")
        assert "service-llm  passed" in gpurig("start", "sandbox")
        assert "Paris" in completion(folder)
        assert json.loads(gpurig("up", "sandbox", "--yes", "--json"))["changes"] == 0

        failed = json.loads(
            gpurig("up", "sandbox", "--yes", "--json", "--set", "services.llm.run=[llama-server, --no]", status=1)
        )
        [error] = [problem for problem in failed["problems"] if problem["severity"] == "error"]
        assert "the service llm did not become healthy" in error["message"]
    finally:
        gpurig("down", "sandbox", "--yes", "--delete-data")
