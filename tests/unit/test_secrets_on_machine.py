"""The real runner and tools, as processes here, against mirrors on loopback that have a token in their path."""

import hashlib
import http.server
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from support.needs import need_program
from support.plans import draft, spec_of

from gpurig.base.problems import Refused
from gpurig.base.secret import Secret
from gpurig.plan import Recipe, Step
from gpurig.plan.facts import Facts
from gpurig.plan.payload import build_payloads
from gpurig.planner import make_plan
from gpurig.planner.held_versions import Held

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the runner runs on Linux")
TOKEN = f"t0ken{os.urandom(6).hex()}"
LOAD = 'import json, sys; job = json.load(sys.stdin); exec(job["runner"]); main(job)'
FILES = ("lib/packages.sh", "lib/build.sh", "lib/tools.sh", "tools/conda_prefix.py")


class Machine:
    def __init__(self, folder):
        self.folder, self.web = folder / "gpurig", folder / "web"
        self.seen_in_ps, self.asked = [], []
        (self.web / TOKEN).mkdir(parents=True)
        (self.folder / "tools/bin").mkdir(parents=True)
        (self.folder / "env.d").mkdir()
        (self.folder / "env.sh").touch()
        (self.folder / "tools/bin/python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        (self.folder / "tools/bin/python").chmod(0o755)
        (self.folder / "tools/bin/uv").symlink_to(Path(sys.executable).with_name("uv"))

    def send(self, step):
        step = replace(step, folder=str(self.folder), after=(), built_on=())
        stdin = build_payloads([step])[step.name].stdin
        done = subprocess.run([sys.executable, "-S", "-c", LOAD], input=stdin, capture_output=True, text=True, env={})
        return done.stdout + done.stderr

    def run(self, script, secret=None, name="one", **parameters):
        """Where a parameter is ..., it is the secret."""
        parameters = {key: "[secret:a]" if value is ... else value for key, value in parameters.items()}
        texts = {
            "steps/ready.sh": f"source lib/common.sh\nsource lib/packages.sh\nRETRY_SECONDS=0\n{script}\nsay ended"
        }
        secrets = {"[secret:a]": Secret(secret or self.mirror)} if "[secret:a]" in parameters.values() else {}
        parameters["LOGIN_USER"] = psutil.Process().username()
        return self.send(Step(name, 1, parameters, FILES, script="steps/ready.sh", texts=texts, secrets=secrets))

    def publish(self, name, data):
        (self.web / TOKEN / name).parent.mkdir(parents=True, exist_ok=True)
        (self.web / TOKEN / name).write_bytes(data)

    def holding_the_token(self):
        files = (path for path in self.folder.rglob("*") if path.is_file() and not path.is_symlink())
        return [path for path in files if TOKEN in str(path) or TOKEN.encode() in path.read_bytes()]

    def assert_kept_secret(self, output):
        assert output.endswith("ended\n"), output
        assert self.asked
        assert self.seen_in_ps == []
        assert [path for path in self.holding_the_token() if self.folder / "secrets" not in path.parents] == []
        for path in self.holding_the_token():
            assert any(not one.stat().st_mode & 0o077 for one in (path, self.folder / "secrets/cache") if one.exists())


@pytest.fixture
def machine():
    # Not tmp_path, which apt's own account cannot enter.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        machine = Machine(Path(folder))

        class Mirror(http.server.SimpleHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def send_head(self):
                machine.asked.append(self.headers.get("Authorization"))
                for process in psutil.process_iter():
                    with suppress(psutil.Error):
                        machine.seen_in_ps += [word for word in process.cmdline() if TOKEN in word]
                return super().send_head()

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), lambda *a: Mirror(*a, directory=machine.web)) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            machine.mirror = f"http://127.0.0.1:{server.server_port}/{TOKEN}"
            yield machine
            server.shutdown()


def own_step(run, **env):
    plan = draft(
        {"cloud": "host", "address": "lab", "user": psutil.Process().username()}, steps={"a": {"run": run, "env": env}}
    )
    step = next(step for step in plan.steps if step.name == "a")
    return replace(step, parameters={**step.parameters, "LOGIN_USER": psutil.Process().username()})


def test_a_failed_step_shows_and_leaves_no_secret(machine):
    output = machine.send(own_step('echo "got $HF_TOKEN, ${#HF_TOKEN} letters"; false', HF_TOKEN=TOKEN))
    assert f"| got [secret], {len(TOKEN)} letters" in output
    assert machine.holding_the_token() == []
    assert not (machine.folder / "state/steps/a/log").stat().st_mode & 0o077


def test_a_step_runs_again_with_another_secret_and_only_then(machine):
    outputs = [machine.send(own_step("true", A_TOKEN=text)) for text in ("first", "first", "second")]
    assert ["already done" in output for output in outputs] == [False, True, False], outputs


def test_a_mirror_reaches_the_login_user_alone_and_no_other_steps_log(machine):
    machine.run("set_private_var UV_DEFAULT_INDEX PYPI_MIRROR | write_env", PYPI_MIRROR=...)
    [file] = machine.holding_the_token()
    assert file.stat().st_mode & 0o777 == 0o600
    output = machine.run('source "$GPURIG/env.d/one.sh"; echo "${UV_DEFAULT_INDEX##*/}/a.whl"; false', name="two")
    assert "| [secret]/a.whl" in output
    assert machine.holding_the_token() == [file]


def test_a_download(machine):
    need_program("curl")
    machine.publish('a"b', b"x")
    machine.assert_kept_secret(
        machine.run(f'fetch_checked "$URL"\'/a"b\' {hashlib.sha256(b"x").hexdigest()} a', URL=...)
    )
    assert "could not download [secret]/gone" in machine.run('fetch_checked "$URL/gone" 0 a', URL=...)
    assert machine.holding_the_token() == []


def publish_wheel(machine, version):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        wheel.writestr(f"tiny-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n")
        wheel.writestr(
            f"tiny-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"tiny-{version}.dist-info/RECORD", "")
    machine.publish(f"tiny/tiny-{version}-py3-none-any.whl", data.getvalue())
    wheels = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in machine.web.glob("*/tiny/*.whl")}
    links = "".join(f'<a href="{name}#sha256={sha256}">{name}</a>' for name, sha256 in wheels.items())
    machine.publish("tiny/index.html", links.encode())


def test_uv_also_keeps_what_it_has_installed_when_its_step_runs_again(machine):
    parameters = {"PYPI": "tiny", "PYPI_PINS": "", "PYPI_MIRROR": ...}
    for version, wanted, expected in (("1", "tiny", "1"), ("2", "tiny", "1"), ("3", "tiny>1", "3")):
        publish_wheel(machine, version)
        shutil.rmtree(machine.folder / "secrets/cache", ignore_errors=True)
        script = f'unpack_wheels "$GPURIG/wheels" # {version}'
        machine.assert_kept_secret(machine.run(script, **parameters | {"PYPI": wanted}))
        assert [path.name for path in machine.folder.glob("wheels/*-info")] == [f"tiny-{expected}.dist-info"]


def publish_conda(machine, version, packages):
    index = {"name": "tiny", "version": version, "build": "0", "build_number": 0, "subdir": "noarch", "depends": []}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:bz2") as archive:
        for name, content in (("index", index), ("paths", {"paths": [], "paths_version": 1})):
            member, text = tarfile.TarInfo(f"info/{name}.json"), json.dumps(content).encode()
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    name, data = f"tiny-{version}-0.tar.bz2", data.getvalue()
    packages[name] = index | {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
    machine.publish(f"noarch/{name}", data)
    machine.publish("noarch/repodata.json", json.dumps({"info": {"subdir": "noarch"}, "packages": packages}).encode())
    machine.publish("linux-64/repodata.json", b'{"info": {"subdir": "linux-64"}, "packages": {}}')


def test_conda_also_keeps_what_it_has_installed_when_its_step_runs_again(machine):
    packages = {}
    for version, wanted, expected in (("1", "tiny", "1"), ("2", "tiny", "1"), ("3", "tiny>1", "3")):
        publish_conda(machine, version, packages)
        shutil.rmtree(machine.folder / "secrets/cache", ignore_errors=True)
        script = f'conda_install "$GPURIG/prefix" # {version}'
        machine.assert_kept_secret(machine.run(script, CONDA=wanted, CONDA_PINS="", CONDA_MIRROR=...))
        assert [path.name for path in machine.folder.glob("prefix/conda-meta/*.json")] == [f"tiny-{expected}-0.json"]


def test_micromamba(machine):
    (machine.folder / "micromamba").symlink_to(need_program("micromamba"))
    publish_conda(machine, "1", {})
    assert machine.run('micromamba_create "$GPURIG/prefix" tiny', CONDA_MIRROR=...).endswith("ended\n")
    assert machine.seen_in_ps == []
    assert (machine.folder / "prefix/conda-meta").stat().st_mode & 0o777 == 0o700
    assert all({"conda-meta", "secrets"} & set(path.parts) for path in machine.holding_the_token())


def test_git(machine):
    git, source = need_program("git"), machine.web / TOKEN
    for command in (
        "init -q",
        "-c user.name=a -c user.email=a@b commit -qm a --allow-empty",
        "tag v1",
        "update-server-info",
    ):
        subprocess.run([git, *command.split()], cwd=source, check=True)
    (machine.folder / "tools/bin/git").symlink_to(git)
    script = 'source lib/build.sh; source=$GPURIG/source; mkdir "$source"; fetch_source'
    address = f"{machine.mirror}/.git"
    machine.assert_kept_secret(
        machine.run(script, address, REPOSITORY=..., REVISION="v1", PREFIX=f"{machine.folder}/tools")
    )


@pytest.mark.parametrize(("suite", "index"), [("/", "Packages"), ("old main", "dists/old/main/binary-amd64/Packages")])
def test_apt(machine, suite, index):
    need_program("apt-get")
    machine.publish("tiny.deb", b"x")
    entry = "Package: tiny\nVersion: 1\nArchitecture: all\nFilename: ./tiny.deb\nSize: 1\n"
    entry += f"SHA256: {hashlib.sha256(b'x').hexdigest()}\n"
    machine.publish(index, entry.encode())
    script = f"""
    address=$(apt_address URL "$URL" "$SECRETS/a.mirror")
    echo "deb [trusted=yes arch=amd64] $address{"/" * (suite == "/")} {suite}" >a.list
    mkdir -p lists/partial
    apart=(-o Dir::Etc::SourceList="$WORK/a.list" -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$WORK/lists")
    apart+=(-o Dir::Cache="$WORK" -o Dir::State::status=/dev/null -o Acquire::http::Proxy=DIRECT)
    echo "Dir::Etc::Parts \\"$WORK/lists/partial\\";" >apt.conf
    export APT_CONFIG=$WORK/apt.conf
    apt-get "${{apart[@]}}" update --error-on=any
    apt-get "${{apart[@]}}" download tiny
    [[ -s tiny_1_all.deb ]]"""
    machine.assert_kept_secret(machine.run(script, machine.mirror.replace("//", "//me:word@"), URL=...))
    assert "Basic bWU6d29yZA==" in machine.asked


def test_a_program_without_a_lock_pins_a_new_step_at_its_secret_mirror(machine, monkeypatch):
    from components import versions

    publish_wheel(machine, "1")
    publish_conda(machine, "1", {})
    monkeypatch.setenv("HOME", str(machine.web))
    spec = spec_of({"cloud": "gcp", "gpu": "none"}, mirrors=dict.fromkeys(("pypi", "conda"), Secret(machine.mirror)))
    software, warned = make_plan("a", spec).software, []
    monkeypatch.setattr("pulumi.warn", warned.append)

    def pinned(package):
        recipes = {"a": Recipe({}, conda=("tiny",), pypi=(package,))}
        lock = Held.of(spec, Facts(), None, None, replace(software, recipes=recipes)).lock
        return versions._ask("pin", (lock, ["a"]), "2.36", spec).software.recipes["a"]

    tiny = pinned("tiny")
    assert [pin[:6] for pin in tiny.conda_pins + tiny.pypi_pins] == ["tiny 1", "tiny=="]
    with pytest.raises(Refused, match="gone") as refused:
        pinned("gone")
    assert (TOKEN in str(refused.value), warned, machine.seen_in_ps) == (False, [], [])
