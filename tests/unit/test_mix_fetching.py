"""The archives and pins of the Mix project: lib/mix.sh as on a host, against a server on loopback, and the plan."""

import gzip
import hashlib
import os
import random
import shutil
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.hex import pins_of
from support.hex_graphs import GRAPHS
from support.needs import need_program
from support.plans import plan_of, refused_with

from components import versions
from gpurig.base.paths import BOOTSTRAP
from gpurig.catalog import catalog
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.doctor.log import diagnose
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock, machine_request, software_request
from gpurig.planner import make_plan, resolve

ARCHIVE = gzip.compress(random.Random(0).randbytes(800))
SUM, OTHER_SUM = hashlib.sha256(ARCHIVE).hexdigest(), "0" * 64
NAME = "a-1.0-gnu.tar.gz"
CHECKSUM_FILES = {
    "checksum.txt": f"{OTHER_SUM}  b{NAME}\n{SUM}  {NAME}\n{OTHER_SUM}  {NAME}.sig\n",
    "checksum-Elixir.A.exs": f'%{{\n  "b{NAME}" => "sha256:{OTHER_SUM}",\n  "{NAME}" =>\n    "sha256:{SUM}",\n}}\n',
}
CHECKED, UNCHECKED = 'cache_archive a "$URL" "$CACHE"', 'cache_unchecked_archive "$URL" "$CACHE"'
STACKS = ("gcp-t4-exla", "gcp-t4-exla-2023")
both_ways = pytest.mark.parametrize("command", [CHECKED, UNCHECKED], ids=["with a checksum", "without"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        answer = self.server.answers.pop(0)
        body = gzip.compress(b"another") if answer == "another" else ARCHIVE
        self.send_response(200)
        if answer != "cut unannounced":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if answer in ("whole", "another") else body[:100])
        if answer == "stalled":
            self.rfile.read()

    def log_message(self, *_):
        pass


class Project:
    def __init__(self, folder, server):
        self.folder, self.server, self.cache = folder, server, folder / "a cache"
        shutil.copytree(BOOTSTRAP / "lib", folder / "lib", ignore=shutil.ignore_patterns("notes.sh"))
        (folder / "env.sh").touch()
        self.write_checksums("checksum.txt")

    def write_checksums(self, file, text=None):
        shutil.rmtree(self.folder / "deps", ignore_errors=True)
        (self.folder / "deps/a").mkdir(parents=True)
        (self.folder / "deps/a" / file).write_text(text or CHECKSUM_FILES[file])

    def run(self, command, *answers):
        self.server.answers = list(answers)
        script = f"source lib/common.sh; source lib/mix.sh; RETRY_SECONDS=0 STALL_SECONDS=1; {command}"
        variables = {"PATH": os.environ["PATH"], "ON_HOST": "yes", "GPURIG": self.folder, "WORK": self.folder}
        variables |= {"CACHE": self.cache, "URL": f"http://127.0.0.1:{self.server.server_port}/{NAME}"}
        done = subprocess.run(["bash", "-c", script], cwd=self.folder, env=variables, capture_output=True)
        assert self.server.answers == []
        return (self.folder / "cause").read_text() if done.returncode else "done"

    def cached(self):
        return {path.name: path.read_bytes() for path in self.cache.glob("*")}


@pytest.fixture
def project(tmp_path):
    need_program("curl")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield Project(tmp_path, server)
        server.shutdown()


@pytest.mark.parametrize("file", CHECKSUM_FILES)
def test_an_archive_is_fetched_once_by_the_checksum_in_its_package(project, file):
    project.write_checksums(file)
    assert project.run(CHECKED, "whole") == project.run(CHECKED) == "done"
    assert project.cached() == {NAME: ARCHIVE}


def test_an_archive_that_its_package_does_not_list_is_not_fetched(project):
    project.write_checksums("checksum.txt", f"{SUM}  b{NAME}\n")
    assert project.run(CHECKED) == f"the package a has no checksum for {NAME}\n"


def test_a_cut_or_stalled_download_is_tried_again(project):
    assert project.run(CHECKED, "cut", "stalled", "whole") == "done"
    assert project.cached() == {NAME: ARCHIVE}


@both_ways
@pytest.mark.parametrize("answers", [["cut"] * 4, ["cut unannounced"]], ids=["every time", "with no sign of it"])
def test_a_cut_download_is_never_kept(project, command, answers):
    assert NAME in project.run(command, *answers)
    assert project.cached() == {}
    assert not (project.folder / NAME).exists()


@both_ways
def test_a_cut_archive_in_the_cache_is_replaced(project, command):
    project.cache.mkdir()
    (project.cache / NAME).write_bytes(ARCHIVE[:100])
    assert project.run(command, "whole") == project.run(command) == "done"
    assert project.cached() == {NAME: ARCHIVE}


def fetch_of_xla(plan):
    """The step's own line, with the plan's parameters."""
    [parameters] = [step.parameters for step in plan.steps if step.name == "exla"]
    settings = [f"{name}={parameters.get(name, '')}" for name in ("XLA_HAS_CHECKSUMS", "XLA_SHA256", "XLA_IS_TRIAL")]
    return f'{" ".join(settings)}; cache_xla "$URL" "$CACHE"'


def spec_of_2023(project):
    mirror = f"mirrors.github=http://127.0.0.1:{project.server.server_port}"
    return parse_spec(stackfile.load("gcp-t4-exla-2023", [mirror]).config)


@pytest.fixture
def no_indexes(monkeypatch):
    monkeypatch.setattr(resolve, "resolve_pins", lambda recipe, *_: recipe)


def test_a_lock_pins_an_xla_that_has_no_checksum_and_the_step_takes_no_other(project, no_indexes):
    spec = spec_of_2023(project)
    project.server.answers = ["whole"]
    lock = resolve.make_lock("old", spec, Facts(), None).lock
    assert lock.software.recipes["exla"].parameters["XLA_SHA256_cuda118"] == SUM
    # The server has no second answer, so the pin was kept.
    assert resolve.make_lock("old", spec, Facts(), lock).lock == lock
    fetch = fetch_of_xla(make_plan("old", spec, lock=lock))
    assert "does not have the expected checksum" in project.run(fetch, "another")
    assert project.cached() == {}
    assert project.run(fetch, "whole") == "done"


@pytest.mark.parametrize("answer", ["cut", "cut unannounced"])
def test_a_cut_archive_is_not_pinned(project, no_indexes, answer):
    project.server.answers = [answer]
    with refused_with("download-failed", "mirrors.github"):
        resolve.make_lock("old", spec_of_2023(project), Facts(), None)


def test_without_a_pin_a_real_machine_downloads_no_xla_but_keeps_the_one_it_has(project):
    fetch = fetch_of_xla(plan_of(stack="gcp-t4-exla-2023"))
    assert "gpurig lock" in project.run(fetch)
    assert project.run(fetch_of_xla(plan_of("rehearsal.sshPort=22", stack="gcp-t4-exla-2023")), "whole") == "done"
    assert project.run(fetch) == "done"


@pytest.mark.parametrize(
    ("pins", "unpinned"),
    [("a=1.0 b_c=2.0-rc.1 d=3.0", ""), ("a=1.0", "b_c=2.0-rc.1"), ("a=1.0.1\nb_c=2.0-rc.1", "a=1.0")],
)
def test_only_pinned_packages_pass(project, pins, unpinned):
    (project.folder / "env.sh").write_text(f"PATH={project.folder}/bin:$PATH")
    (project.folder / "bin").mkdir()
    (project.folder / "bin/mix").symlink_to(shutil.which("true"))
    needs = '[{:d, "~> 3.0", [hex: :d, repo: "hexpm", optional: true]}]'
    rows = f'  "a": {{:hex, :a, "1.0", "{SUM}", [:mix], {needs}}},\n  "b_c": {{:hex, :other, "2.0-rc.1", "{SUM}"}},\n'
    (project.folder / "mix.lock").write_text(f"%{{\n{rows}}}\n")
    refusal = f"Hex chose packages that are not pinned, so nothing was compiled: {unpinned}\n"
    assert project.run(f"get_packages '{pins}'") == (refusal if unpinned else "done")


@pytest.mark.parametrize("version", catalog().exla)
def test_each_set_pins_all_that_its_packages_bring_in(version):
    pins = catalog().exla[version].mix
    graph = GRAPHS[pins["xla"]]
    assert pins.keys() == {*graph, *" ".join(graph.values()).split()}


def test_a_lock_of_the_direct_packages_alone_keeps_them_and_gains_the_rest():
    spec, software = parse_spec(stackfile.load("gcp-t4-exla").config), plan_of().software
    exla = software.recipes["exla"]
    exla = replace(exla, parameters=exla.parameters | {"MIX_PACKAGES": "nx=0.12.0 exla=0.12.0"})
    lock = Lock(
        machine_request=machine_request(spec),
        software_request=software_request(spec),
        type=None,
        zone=None,
        software=replace(software, recipes=software.recipes | {"exla": exla}),
    )
    assert pins_of(make_plan("gcp-t4-exla", spec, lock=lock)) == pins_of(plan_of()) | {"nx": "0.12.0"}


@pytest.mark.parametrize("stack", STACKS)
def test_the_mirror_takes_the_place_of_github(stack):
    def addresses(*settings):
        steps = [step for step in plan_of(*settings, stack=stack).steps if step.name in ("elixir", "exla")]
        return [value for step in steps for name, value in step.parameters.items() if name.endswith("URL") and value]

    direct = addresses()
    assert len(direct) >= 3
    mirrored = [f"https://example.org/gh{address.removeprefix('https://github.com')}" for address in direct]
    assert addresses("mirrors.github=https://example.org/gh/") == mirrored


@pytest.mark.parametrize(("vendor", "is_the_fix"), [("x86_64-conda", True), ("s390x-ibm", False)])
def test_the_doctor_names_the_variable_where_only_the_vendor_is_unknown(vendor, is_the_fix):
    log = f'** (RuntimeError) precompiled NIF is not available for this target: "{vendor}-linux-gnu".'
    (finding,) = diagnose(log)
    assert ("TARGET_VENDOR=unknown" in finding.fix) == is_the_fix


def test_mix_exs_follows_the_stack_until_it_is_edited(project):
    file = project.folder / "mix.exs"

    def offer(text):
        project.run(f"printf '# gpurig writes\\n{text}\\n' | write_unless_edited mix.exs || true")
        return file.read_text().split()[-1], file.with_suffix(".exs.gpurig").read_text().split()[-1]

    # As an earlier release left it.
    file.write_text("# gpurig rewrites\nfirst\n")
    assert [offer("first\\nmore"), offer("second")] == [("more", "more"), ("second", "second")]
    file.write_text("mine\n")
    assert [offer("second"), offer("third")] == [("mine", "second"), ("mine", "third")]
    file.with_suffix(".exs.gpurig").unlink()
    assert offer("third") == ("mine", "third")


def test_bare_pulumi_pins_the_2023_xla_before_it_makes_anything(monkeypatch):
    monkeypatch.setattr(versions, "running_cli", lambda: "pulumi")
    monkeypatch.setattr(versions.pulumi.runtime, "is_dry_run", lambda: False)
    monkeypatch.setattr(versions, "_ask", lambda *_: None)
    monkeypatch.setattr(resolve, "sha256_at", lambda _: SUM)
    file = stackfile.load("gcp-t4-exla-2023")
    plan = versions.Versions(file.name, file.spec, None).plan(make_plan(file.name, file.spec), Facts())
    assert [step.parameters["XLA_SHA256"] for step in plan.steps if step.name == "exla"] == [SUM]
    assert SUM in plan.held
