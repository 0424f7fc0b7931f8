"""Mirrors of Hex and GitHub on a guest's loopback: the real Hex and rebar3, and small packages under the real names.

Plan with the settings in MIRRORS. After `prepare`, call `install_elixir` and `serve_mirror`; then the exla step runs.
"""

import shutil
import tempfile
from pathlib import Path

from support.hex_graphs import GRAPHS

STANDINS = Path(__file__).parents[1] / "standins" / "hex"
FOLDER = "/var/tmp/hex"
PORT = 8080
URL = f"http://127.0.0.1:{PORT}"
MIRRORS = (f"mirrors.hex={URL}", f"mirrors.github={URL}/github")
# Every package has this release too, which only a pin keeps out.
NEWER = "99.0.0"
REBAR_PACKAGES = ("telemetry", "aws_signature")
MIX_EXS = """
{prelude}
defmodule {module}.MixProject do
  use Mix.Project

  def project do
    [
      app: :{name},
      version: "{version}",
      compilers: [{compilers}] ++ Mix.compilers(),
      deps: [{dependencies}],
      escript: [main_module: {module}.CLI]
    ]
  end

  def application, do: [extra_applications: [:crypto]]
end
"""


def pins_of(plan):
    step = next(step for step in plan.steps if step.name == "exla")
    return dict(pin.split("=") for pin in step.parameters["MIX_PACKAGES"].split())


def install_elixir(machine, plan):
    """The elixir step. Where it would compile Elixir 1.14.4 from GitHub, it gets Debian 12's build of 1.14.0."""
    machine.copy(STANDINS, FOLDER)
    if "SHA256" not in plan.software.recipes["elixir"].parameters:
        return machine.step(plan, "elixir")
    machine.run(f"cd {FOLDER} && bash elixir-source.sh")
    sha256, path = machine.run(f"sha256sum {FOLDER}/elixir.tar.gz").split()
    return machine.step(plan, "elixir", ELIXIR="1.14.0", URL=f"file://{path}", SHA256=sha256)


def serve_mirror(machine, plan):
    """Call after `install_elixir`. From here on, the login user can reach nothing but loopback."""
    pins = pins_of(plan)
    graph = dict(GRAPHS[pins["xla"]])
    if livebook := plan.software.recipes.get("livebook"):
        pins["livebook"], graph["livebook"] = livebook.parameters["VERSION"], "telemetry"
    with tempfile.TemporaryDirectory() as folder:
        for name in {*graph, *" ".join(graph.values()).split()}:
            for version in {pins.get(name, NEWER), NEWER}:
                _write_package(Path(folder, f"{name}-{version}"), name, version, graph.get(name, "").split())
        if livebook:
            locked = f'%{{\n  "telemetry": {{:hex, :telemetry, "{pins["telemetry"]}"}},\n}}\n'
            Path(folder, f"livebook-{pins['livebook']}", "mix.lock").write_text(locked)
        machine.copy(folder, f"{FOLDER}/packages")
    machine.run(f"cd {FOLDER} && bash releases.sh && bash publish.sh {URL}")
    machine.serve(f"{FOLDER}/public", PORT)
    # Mix runs as the login user. Should the step lose the mirror, it must not reach the real Hex.
    machine.run("sudo ip rule add uidrange $UID-$UID prohibit && sudo ip -6 rule add uidrange $UID-$UID prohibit")


def metadata(name, version, tool, requirements):
    """What Hex knows of a release. A requirement is a name, its versions, and whether it is optional."""
    rows = ", ".join(
        f'{{<<"{needed}">>, [{{<<"app">>, <<"{needed}">>}}, {{<<"requirement">>, <<"{versions}">>}}, '
        f'{{<<"optional">>, {str(optional).lower()}}}]}}'
        for needed, versions, optional in requirements
    )
    fields = {"name": f'<<"{name}">>', "version": f'<<"{version}">>', "build_tools": f'[<<"{tool}">>]'}
    return "".join(f'{{<<"{key}">>, {value}}}.\n' for key, value in (fields | {"requirements": f"[{rows}]"}).items())


def _write_package(folder, name, version, dependencies):
    if (STANDINS / name).exists():
        shutil.copytree(STANDINS / name, folder)
    folder.mkdir(exist_ok=True)
    tool = "rebar3" if name in REBAR_PACKAGES else "mix"
    requirements = [(needed, ">= 0.0.0", False) for needed in dependencies]
    (folder / "metadata.config").write_text(metadata(name, version, tool, requirements))
    if tool == "rebar3":
        _write_rebar_files(folder, name, version)
    else:
        _write_mix_exs(folder, name, version, dependencies)


def _write_rebar_files(folder, name, version):
    (folder / "src").mkdir()
    (folder / "rebar.config").write_text("")
    (folder / "src" / f"{name}.erl").write_text(f"-module({name}).\n")
    (folder / "src" / f"{name}.app.src").write_text(f'{{application, {name}, [{{vsn, "{version}"}}]}}.\n')


def _write_mix_exs(folder, name, version, dependencies):
    native = (folder / "compile.exs").exists()
    text = MIX_EXS.format(
        prelude='Code.require_file("compile.exs", __DIR__)' if native else "",
        module=name.title(),
        name=name,
        version=version,
        compilers=":native" if native else "",
        dependencies=", ".join(f'{{:{needed}, ">= 0.0.0"}}' for needed in dependencies),
    )
    (folder / "mix.exs").write_text(text)
