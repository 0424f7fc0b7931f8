"""Times `gpurig plan` with 300 locked packages against a plain plan: .venv/bin/python -m benchmarks.project"""

import hashlib
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.plan import measure

RUNS, PACKAGES, MAX_RATIO = 15, 300, 1.5
# As in real locks, about a quarter of the packages have a wheel for each Python and platform.
_PLATFORMS = "macosx_11_0_arm64 macosx_10_13_x86_64 manylinux_2_28_aarch64 manylinux_2_28_x86_64 musllinux_1_2_x86_64"
_TAGS = [
    f"cp3{minor}-cp3{minor}-{one}" for minor in range(11, 15) for one in (*_PLATFORMS.split(), "win32", "win_amd64")
]
_NAMED = {"torch": "2.9.1", "torchvision": "0.24.1", "bitsandbytes": "0.48.2", "nvidia-cuda-runtime-cu12": "12.8.90"}
VERSIONS = _NAMED | {f"package{number}": "1.0" for number in range(PACKAGES - len(_NAMED))}
STACK = "config:\n  gpurig:machine: {cloud: gcp, gpu: L4}\n  gpurig:software: %s\n"


def files_of(name: str, number: int) -> list[tuple[str, str]]:
    files = [
        f"{name.replace('-', '_')}-{VERSIONS[name]}-{tag}.whl" for tag in (["py3-none-any"] if number % 4 else _TAGS)
    ]
    return [(file, hashlib.sha256(file.encode()).hexdigest()) for file in files]


def locks() -> dict[str, dict[str, str]]:
    """Returns the files of each kind of project. A tenth of the packages are listed, and bring the others."""
    names = list(VERSIONS)
    listed, brought = names[:30], {name: names[30 + number :: 30] for number, name in enumerate(names[:30])}
    pyproject = f'[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {listed}\n'

    def needs(some: list[str]) -> str:
        return "dependencies = [" + ", ".join(f'{{ name = "{name}" }}' for name in some) + "]\n"

    uv = 'version = 1\nrequires-python = ">=3.11"\n\n[[package]]\nname = "demo"\nversion = "1"\n'
    uv, poetry, plain = uv + 'source = { virtual = "." }\n' + needs(listed), "", ""
    for number, name in enumerate(names):
        head, files = f'\n[[package]]\nname = "{name}"\nversion = "{VERSIONS[name]}"\n', files_of(name, number)
        uv += (
            head
            + 'source = { registry = "https://example.com/simple" }\n'
            + needs(brought.get(name, []))
            + "wheels = [\n"
        )
        for file, digest in files:
            place = f'url = "https://example.com/packages/{digest}/{file}", hash = "sha256:{digest}"'
            uv += f'    {{ {place}, size = 1000, upload-time = "2026-01-01T00:00:00Z" }},\n'
        uv += "]\n"
        poetry += head + 'groups = ["main"]\nfiles = [\n'
        poetry += "".join(f'    {{file = "{file}", hash = "sha256:{digest}"}},\n' for file, digest in files) + "]\n"
        plain += (
            " \\\n".join([f"{name}=={VERSIONS[name]}", *(f"    --hash=sha256:{digest}" for _, digest in files)]) + "\n"
        )
    return {
        "uv.lock": {"pyproject.toml": pyproject, "uv.lock": uv},
        "poetry.lock": {"pyproject.toml": pyproject, "poetry.lock": poetry},
        "requirements.txt": {"requirements.txt": plain},
    }


def main() -> int:
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as name:
        folder, stacks = Path(name), {"plain": "{frameworks: {pytorch: latest}}"}
        for kind, files in locks().items():
            (folder / kind).mkdir()
            stacks[kind] = f"{{project: {folder / kind}}}"
            for file, text in files.items():
                (folder / kind / file).write_text(text)
        for kind, software in stacks.items():
            (folder / f"Pulumi.{kind}.yaml").write_text(STACK % software)
        commands = {kind: ["gpurig", "plan", f"Pulumi.{kind}.yaml"] for kind in stacks}
        rounds = [
            {kind: measure(one, folder, environment)[0] for kind, one in commands.items()} for _ in range(RUNS + 1)
        ]
    medians = {kind: statistics.median(one[kind] for one in rounds[1:]) for kind in commands}
    for kind, seconds in medians.items():
        print(f"{kind}: {seconds:.2f} s, ratio {seconds / medians['plain']:.2f}")
    print(f"target {MAX_RATIO}")
    return 0 if max(medians.values()) <= MAX_RATIO * medians["plain"] else 1


if __name__ == "__main__":
    sys.exit(main())
