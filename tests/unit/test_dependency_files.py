"""Reading a project's own files."""

import pytest
from poetry.core.factory import Factory
from support.index import serving, write

from gpurig.planner.contents.items import pins_for
from gpurig.spec.dependencies import PYTHONS
from gpurig.spec.dependencies.poetry_syntax import poetry_requirement
from gpurig.spec.dependencies.project import read_list, read_project
from gpurig.spec.dependencies.reading import need_of, pythons_of_wheel
from gpurig.spec.values import Invalid

TORCH_INDEX = "https://download.pytorch.org/whl"
HASH = "sha256:" + "a" * 64


def texts(needs):
    return [need.text for need in needs]


def project(name="demo", rest=""):
    return f'[project]\nname = "{name}"\nversion = "1"\nrequires-python = ">=3.11"\n{rest}\n'


def test_a_requirements_file_takes_what_pip_takes(tmp_path):
    lines = [
        "\ufeff# a comment that ends in a backslash \\",
        "-rlists/base.txt",
        "--constraint=limits.txt",
        f"--extra-index-url {TORCH_INDEX}/cu121  # a remark",
        "--extra-index-url https://example.com/simple -f https://example.com/links --pre --prefer-binary",
        f"six==1.16.0 \\\r\n    --hash={HASH}",
        "pywin32; sys_platform == 'win32'",
        "git+https://example.com/a/b.git@v1",
        "-e git+https://example.com/a/c@1234abc#egg=see&subdirectory=src",
        "https://example.com/flash_attn-2.7.4+cu12torch2.6-cp311-cp311-linux_x86_64.whl",
        "-e .[train]",
    ]
    extras = 'dependencies = ["rich"]\n[project.optional-dependencies]\ntrain = ["peft"]\nother = ["no"]'
    files = {"lists/base.txt": "\ntorch==2.3.1", "limits.txt": "numpy<2", "pyproject.toml": project(rest=extras)}
    found = read_list(write(tmp_path, files | {"r.txt": "\r\n".join(lines)}) / "r.txt", tmp_path)
    named = {need.name: need for need in found.needs}
    assert list(named) == ["six", "pywin32", "", "see", "flash-attn", "torch", "rich", "peft"]
    assert (named["six"].text, named["six"].where, named["torch"].where) == (
        "six==1.16.0",
        "r.txt:6",
        "lists/base.txt:2",
    )
    assert named["see"].text == "see @ git+https://example.com/a/c@1234abc#subdirectory=src"
    assert (named["pywin32"].pythons, named["flash-attn"].specifier) == (frozenset(), "==2.7.4+cu12torch2.6")
    assert (texts(found.constraints), [one.variant for one in found.torch_indexes]) == (["numpy<2"], ["cu121"])
    assert found.options == (
        *("--extra-index-url=https://example.com/simple", "--index-strategy=unsafe-best-match"),
        *("--find-links=https://example.com/links", "--prerelease=allow"),
    )
    assert found.local == ((tmp_path, "package"),)


@pytest.mark.parametrize(
    ("files", "code", "said"),
    [
        ({"requirements.txt": "-r a.txt", "a.txt": "-c requirements.txt"}, "bad-file", "a.txt includes requirements"),
        ({"requirements.txt": "six\n-r gone.txt"}, "not-found", "requirements.txt:2: there is no file gone.txt"),
        ({"requirements.txt": "-r https://example.com/r.txt"}, "invalid-value", "offline"),
        ({"requirements.txt": "six\ntorch 2.4"}, "invalid-value", "requirements.txt:2: 'torch 2.4' is not"),
        ({"requirements.txt": "--frobnicate"}, "invalid-value", "--frobnicate is not an option"),
        ({"requirements.txt": "-i https://me:hunter2@example.com"}, "insecure", "requirements.txt:1"),
        ({"requirements.txt": "git+https://hunter2@example.com/a"}, "insecure", "requirements.txt:1"),
        ({"requirements.txt": "six".encode("utf-16")}, "bad-file", "not UTF-8"),
        ({"requirements.txt": "#" * 1_000_001}, "too-large", "over 1 MB"),
        ({"requirements.txt": "six\n" * 2001}, "too-large", "over 2000"),
        ({"uv.lock": "#" * 10_000_001}, "too-large", "uv.lock is over 10 MB"),
        ({"uv.lock": "<<<<<<< HEAD", "pyproject.toml": project()}, "bad-file", "uv cannot read uv.lock"),
        ({"pyproject.toml": "[project"}, "bad-file", "not valid TOML"),
        ({"pyproject.toml": project(rest="dependencies = 3")}, "bad-file", "pyproject.toml is not laid out"),
        ({"environment.yml": "dependencies:\n\t- a"}, "bad-file", "environment.yml:2"),
        ({"environment.yml": "a: &a [b]\ndependencies: [*a]"}, "too-large", "aliases"),
        ({"requirements-a.txt": "a", "requirements-b.txt": "b"}, "conflict", "several lists"),
        ({"train.py": ""}, "not-found", "no dependency file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, files, code, said):
    with pytest.raises(Invalid, match=said) as refused:
        read_project(write(tmp_path, files))
    assert (refused.value.code, "hunter2" in refused.value.message, bool(refused.value.fix)) == (code, False, True)


def test_a_file_that_is_included_by_many_paths_is_read_once(tmp_path):
    files = {f"{n}.txt": f"-r {n + 1}.txt\n-r {n + 1}.txt" for n in range(60)} | {"60.txt": "six"}
    assert texts(read_list(write(tmp_path, files) / "0.txt", tmp_path).needs) == ["six"]


def test_extras_groups_and_uvs_sources(tmp_path):
    rest = f"""dependencies = ["torch>=2", "tool", "lib"]
[project.optional-dependencies]
gpu = ["demo[more]"]
more = ["peft"]
[dependency-groups]
test = ["pytest"]
all = [{{include-group = "test"}}]
[tool.uv.sources]
torch = [{{index = "cpu", marker = "sys_platform != 'linux'"}}, {{index = "cuda", extra = "gpu"}}]
tool = {{git = "https://example.com/tool", tag = "v1"}}
lib = {{workspace = true}}
[tool.uv.workspace]
members = ["packages/*"]
[[tool.uv.index]]
name = "cpu"
url = "{TORCH_INDEX}/cpu"
explicit = true
[[tool.uv.index]]
name = "cuda"
url = "{TORCH_INDEX}/cu126"
explicit = true"""
    member = project("lib", 'dependencies = ["rich"]')
    write(tmp_path, {"pyproject.toml": project(rest=rest), "packages/one/pyproject.toml": member})
    plain, full = read_project(tmp_path), read_project(tmp_path, ("GPU",), ("all",))
    assert (texts(plain.needs), plain.torch_indexes) == (
        ["torch>=2", "tool @ git+https://example.com/tool@v1", "rich"],
        (),
    )
    assert set(texts(full.needs)) - set(texts(plain.needs)) == {"peft", "pytest"}
    assert [(one.variant, one.is_only) for one in full.torch_indexes] == [("cu126", True)]
    with pytest.raises(Invalid, match="no extra 'cuda'") as refused:
        read_project(tmp_path, ("cuda",))
    assert "gpu, more" in refused.value.fix


def test_reading_runs_none_of_the_projects_code(tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    script = f"{trap}BASE = ['torch==2.4.1']\nsetup(install_requires=BASE + ['six'], extras_require={{'a': ['rich']}})"
    assert texts(read_project(write(tmp_path / "a", {"setup.py": script}), ("a",)).needs) == [
        "torch==2.4.1",
        "six",
        "rich",
    ]
    computed = read_project(write(tmp_path / "b", {"setup.py": f"{trap}setup(install_requires=find())"}))
    assert "does not run it" in computed.notes[0].message

    folder = write(tmp_path / "c", {"pyproject.toml": project(rest='dependencies = ["six"]')})
    with serving(tmp_path / "index") as index:
        index.wheel("six", "1.0")
        index.uv(folder, "lock")
    backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    python = f"#!/bin/sh\ntouch {tmp_path / 'ran'}\n"
    dynamic = project(rest=f'dependencies = ["six"]\n{backend}').replace('version = "1"', 'dynamic = ["version"]')
    write(folder, {"pyproject.toml": dynamic, "backend.py": trap, ".venv/bin/python": python, ".venv/pyvenv.cfg": ""})
    (folder / ".venv/bin/python").chmod(0o755)
    assert [pin.name for pin in read_project(folder).pins] == ["six"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml"])
def test_a_lock_gives_the_versions_and_hashes_for_linux(tmp_path, lock):
    rest = """dependencies = ["old; python_version < '3.12'", "fast", "windows; os_name == 'nt'"]
[project.optional-dependencies]
more = ["extra"]"""
    folder = write(tmp_path / "demo", {"pyproject.toml": project(rest=rest)})
    with serving(tmp_path / "index") as index:
        for name in ("old", "windows", "extra"):
            index.wheel(name, "1.0")
        linux = index.wheel("fast", "2.0", tag="cp311-cp311-manylinux_2_28_x86_64")
        index.wheel("fast", "2.0", tag="cp311-cp311-macosx_11_0_arm64")
        index.uv(folder, "lock")
        index.uv(folder, "export", "-o", "pylock.toml")
    found = read_project(folder / lock)
    assert (list(pins_for(found, "3.11")), list(pins_for(found, "3.12"))) == (["fast", "old"], ["fast"])
    fast = pins_for(found, "3.11")["fast"]
    assert (fast.version, fast.hashes, fast.wheels, fast.index_url) == ("2.0", (f"sha256:{linux}",), {"3.11"}, "")
    name, line = fast.where.split(":")
    assert (folder / name).read_text().splitlines()[int(line) - 1] == 'name = "fast"'
    assert ("extra" in pins_for(read_project(folder / lock, ("more",)), "3.12")) == (lock == "uv.lock")


POETRY = """[tool.poetry]
name = "demo"
[tool.poetry.dependencies]
python = "^3.10"
top = {version = "^1.2", extras = ["fast"]}
chosen = {version = "*", optional = true}
[tool.poetry.extras]
more = ["chosen"]
[tool.poetry.group.docs]
optional = true
dependencies = {sphinx = "*"}
"""


def poetry_package(name, version, rest="", python="*"):
    files = f'files = [\n    {{file = "{name}-{version}-py3-none-any.whl", hash = "{HASH}"}},\n]'
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\npython-versions = "{python}"\n{files}\n{rest}\n'


def test_an_old_poetry_lock_is_followed_from_the_projects_own_list(tmp_path):
    needs = """[package.dependencies]
colorama = {version = "*", markers = "os_name == \\"nt\\""}
speed = {version = "*", optional = true}
slow = {version = "*", optional = true}
numpy = [
    {version = "<2", markers = "python_version < \\"3.12\\""},
    {version = ">=2", markers = "python_version >= \\"3.12\\""},
]
[package.extras]
fast = ["speed (>=1)"]"""
    others = [
        ("numpy", "1.26.4"),
        ("numpy", "2.1.0"),
        *((one, "1") for one in ["colorama", "speed", "slow", "chosen", "sphinx"]),
    ]
    lock = poetry_package("top", "1.2.0", needs) + "".join(poetry_package(*one) for one in others)
    write(tmp_path, {"pyproject.toml": POETRY, "poetry.lock": lock})
    found = read_project(tmp_path)
    assert [pins_for(found, python)["numpy"].version for python in ("3.11", "3.12")] == ["1.26.4", "2.1.0"]
    assert list(pins_for(found, "3.12")) == ["numpy", "speed", "top"]
    assert {"chosen", "sphinx"} < set(pins_for(read_project(tmp_path, ("more",), ("docs",)), "3.12"))
    assert [need.specifier for need in read_project(tmp_path / "pyproject.toml").needs] == ["<2.0,>=1.2"]


def test_a_new_poetry_lock_names_its_groups_markers_and_indexes(tmp_path):
    source = f'groups = ["main"]\n[package.source]\ntype = "legacy"\nurl = "{TORCH_INDEX}/cu126"'
    lock = poetry_package("top", "1.2.0+cu126", source) + poetry_package("sphinx", "1", 'groups = ["docs"]')
    lock += poetry_package("chosen", "1", 'groups = ["main"]\nmarkers = "extra == \\"more\\""')
    write(tmp_path, {"pyproject.toml": POETRY, "poetry.lock": lock})
    assert [(pin.name, pin.index_url) for pin in read_project(tmp_path).pins] == [("top", f"{TORCH_INDEX}/cu126")]
    assert [pin.name for pin in read_project(tmp_path, ("more",)).pins] == ["top", "chosen"]


def test_condas_file(tmp_path):
    text = """channels: [pytorch, defaults]
dependencies:
  - python=3.10
  - nvidia::pytorch-cuda=11.8
  - numpy=1.23.1=py310h1794996_0
  - scipy >= 1.9
  - pip:
    - peft==0.5.0
    - -r more.txt
"""
    found = read_project(write(tmp_path, {"environment.yml": text, "more.txt": "rich"}))
    assert texts(found.conda) == ["python=3.10", "nvidia::pytorch-cuda=11.8", "numpy=1.23.1", "scipy >= 1.9"]
    assert [need.specifier for need in found.conda] == ["==3.10.*", "==11.8.*", "==1.23.1", ">=1.9"]
    assert found.channels == ("pytorch", "nvidia", "conda-forge")
    assert [(need.text, need.where) for need in found.needs] == [
        ("peft==0.5.0", "environment.yml:8"),
        ("rich", "more.txt:1"),
    ]


def test_a_project_whose_only_list_has_another_name(tmp_path):
    files = {"requirements/gpu.txt": "torch", "requirements/dev.txt": "ruff", "docs/requirements.txt": "sphinx"}
    found = read_project(write(tmp_path, files))
    assert (texts(found.needs), found.local) == (["torch"], ((tmp_path, "folder"),))


@pytest.mark.parametrize(
    "wanted",
    [
        *("^0.4.1", "~1.2", "1.2.3", "1.2.*", "*", ">=1, <3", "!=1.5", "2.1.0+cu118"),
        {"version": "^2", "python": "^3.10", "extras": ["a"]},
        {"version": "1", "python": "~3.9 || >=3.12.1", "platform": "linux"},
        {"version": "1", "python": "3.11", "markers": "os_name == 'nt' or os_name == 'posix'"},
        {"version": "1", "platform": "darwin"},
    ],
    ids=str,
)
def test_poetrys_forms_mean_what_they_mean_to_poetry(wanted):
    ours, theirs = (
        need_of(poetry_requirement("a", wanted)),
        need_of(Factory.create_dependency("a", wanted).to_pep_508()),
    )
    assert ours._replace(text="") == theirs._replace(text="")


@pytest.mark.parametrize(
    ("files", "needs", "said"),
    [
        ({"setup.py": "r = ['a']\nr.append(b)\nsetup(install_requires=r)"}, ["a"], "does not run it"),
        ({"setup.py": "r = ['a']\nif mac: r = ['b']\nsetup(install_requires=r)"}, [], "does not run it"),
        ({"requirements.txt": "torch @ file:///croot/pytorch_1/work"}, ["torch"], "another computer"),
        ({"requirements.txt": "./a-1-py3-none-any.whl", "a-1-py3-none-any.whl": ""}, [], "installed as it is"),
        ({"requirements.txt": "a", "pdm.lock": ""}, ["a"], "does not read pdm.lock"),
        ({"requirements.txt": "a", "environment.yml": "channels: [defaults]\ndependencies: [pip]"}, ["a"], "defaults"),
        (
            {
                "pyproject.toml": project(rest='dependencies = ["top>=2"]'),
                "poetry.lock": poetry_package("top", "1.0", 'groups = ["main"]'),
            },
            ["top>=2"],
            "poetry.lock has top 1.0",
        ),
    ],
)
def test_what_cannot_be_taken_as_it_is_written_is_said(tmp_path, files, needs, said):
    found = read_project(write(tmp_path, files))
    assert (texts(found.needs), said in found.notes[0].message) == (needs, True)


@pytest.mark.parametrize(
    ("tags", "pythons"),
    [
        ("cp37-cp37m-manylinux_2_12_x86_64.manylinux2010_x86_64", {"3.7"}),
        ("cp313-abi3-manylinux_2_28_x86_64", {"3.13", "3.14"}),
        ("cp313-cp313t-manylinux_2_28_x86_64", set()),
        ("cp312-cp312-musllinux_1_2_x86_64", set()),
        ("py2.py3-none-any", set(PYTHONS)),
    ],
)
def test_a_wheels_tags_give_its_pythons(tags, pythons):
    assert pythons_of_wheel(f"a-1-{tags}.whl") == pythons
