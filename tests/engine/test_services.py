"""Services that a user's own script starts answer through the tunnel of a sandbox, with real steps."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import takewhile
from pathlib import Path

import pytest
import yaml
from support import web_service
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


@contextmanager
def sandbox_in(folder, software, **sections):
    need_program("pulumi")
    need_sandbox("auto")

    def gpurig(command, *arguments, status=0):
        stack = [] if command == "init" else ["sandbox"]
        done = subprocess.run([*GPURIG, command, *stack, *arguments], cwd=folder, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

    gpurig("init")
    [file] = folder.rglob("Pulumi.sandbox.yaml")
    stack = yaml.safe_load(file.read_text())
    # So the guest goes without a driver and a toolkit.
    software = {"driver": "preinstalled", **software}
    stack["config"] |= {f"gpurig:{name}": section for name, section in {"software": software, **sections}.items()}
    file.write_text(yaml.safe_dump(stack))
    try:
        yield gpurig
    finally:
        gpurig("down", "--yes", "--delete-data")


@contextmanager
def tunnel(folder, *what):
    """Yields the local port of the only tunnel."""
    with subprocess.Popen([*GPURIG, "tunnel", "sandbox", *what, "--json"], cwd=folder, stdout=subprocess.PIPE) as ssh:
        try:
            printed = json.loads(b"".join(takewhile(lambda line: line != b"}\n", ssh.stdout)) + b"}")
            [only] = printed["tunnels"]
            assert only["name"] not in [problem["path"] for problem in printed["problems"]]
            yield only["local"]
        finally:
            ssh.terminate()


def completion(folder, *what):
    asked = json.dumps({"prompt": "The capital of France is", "max_tokens": 4, "temperature": 0})
    with tunnel(folder, *what) as port, closing(HTTPConnection("127.0.0.1", port, 120)) as server:
        server.request("POST", "/v1/completions", asked, {"Content-Type": "application/json"})
        return json.load(server.getresponse())["choices"][0]["text"]


def test_llama_cpp_answers_through_the_tunnel_also_after_a_stop_and_start(tmp_path):
    folder = write(tmp_path / "demo", FILES)
    with sandbox_in(folder, {"project": ".", "tools": ["llama.cpp"]}, services={"llm": LLM}) as gpurig:
        checks = gpurig("up", "--yes", "--json")["verify"]["checks"]
        assert {check["name"]: check["status"] for check in checks}["service-llm"] == "passed"
        assert "Paris" in completion(folder, "llm")
        assert "Service llm (port 8000): healthy" in gpurig("status")
        assert "its folder is /data/demo" in gpurig("logs", "llm", "--no-follow")
        gpurig("stop")
        assert "service-llm  passed" in gpurig("start")
        assert "Paris" in completion(folder)
        assert gpurig("up", "--yes", "--json")["changes"] == 0

        failed = gpurig("up", "--yes", "--json", "--set", "services.llm.run=[llama-server, --no]", status=1)
        [error] = [problem for problem in failed["problems"] if problem["severity"] == "error"]
        assert "the service llm did not become healthy" in error["message"]


def test_a_mended_script_gets_the_stacks_secret_and_only_requests_keep_the_machine_on(tmp_path):
    folder = write(tmp_path / "demo", {"serve.py": "raise SystemExit('a typo')"})
    web = {"run": "python3 serve.py", "port": 8000, "health": "/health", "env": {"SPIN": "yes"}}
    sections = {"services": {"web": web}, "secrets": {"HF_TOKEN": "h1dden-token"}, "limits": {"idleStop": "2m"}}
    with sandbox_in(folder, {}, **sections) as gpurig:
        said = gpurig("up", "--yes", status=1)
        assert (said.count("error: "), "error: services.web: " in said, "  | a typo" in said) == (1, True, True), said
        write(folder, {"serve.py": Path(web_service.__file__).read_text()})
        gpurig("sync")
        assert "service-web  passed" in gpurig("up", "--yes")
        assert "tokens: [secret]" in gpurig("logs", "web", "--no-follow")
        with tunnel(folder) as port, closing(HTTPConnection("127.0.0.1", port, 30)) as server:
            for _ in range(5):
                time.sleep(45)
                server.request("GET", "/HF_TOKEN")
                assert server.getresponse().read() == b"h1dden-token"
            server.sock.settimeout(240)
            assert server.sock.recv(1) == b""
            deadline = time.monotonic() + 90
            while gpurig("status", "--json")["state"] != "stopped":
                assert time.monotonic() < deadline
