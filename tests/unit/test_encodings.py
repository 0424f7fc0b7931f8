"""gpurig works the same in every locale, also in one that has no accents."""

import ast
import os
import subprocess
import sys
from pathlib import Path

from gpurig.base import paths
from gpurig.config import bounded_yaml

ASCII_ONLY = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def goes_by_locale(call: ast.Call) -> bool:
    name, keywords = ast.unparse(call.func).rpartition(".")[2], {keyword.arg for keyword in call.keywords}
    texts = [str(one.value) for one in call.args if isinstance(one, ast.Constant)]
    if "encoding" in keywords:
        return False
    if name == "read_text":
        return not call.args
    if name in ("open", "fdopen", "TemporaryFile", "NamedTemporaryFile"):
        return any(mode in ("r", "w", "a", "x", "r+", "w+", "a+") for mode in texts)
    return name == "write_text" or (name in ("run", "Popen", "check_output") and "text" in keywords)


def test_no_text_is_read_or_written_in_the_locales_encoding():
    # Ruff's rule for this sees neither subprocesses nor a path that was put together with `/`.
    assert not [
        f"{path}:{node.lineno}"
        for folder in ("gpurig", "components")
        for path in (paths.ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and goes_by_locale(node)
    ]


def test_a_launcher_names_a_folder_that_the_locale_cannot_spell(tmp_path: Path):
    cloud = os.fsencode(tmp_path) + "/café".encode()
    program = "import sys, pathlib, gpurig.rehearsal.plugins as p; p.install(*map(pathlib.Path, sys.argv[1:]))"
    subprocess.run([sys.executable, "-c", program, tmp_path, cloud], env=os.environ | ASCII_ONLY, check=True)
    assert cloud in (tmp_path / "pulumi-resource-gcp").read_bytes()


def test_pulumi_is_told_such_a_folder_in_utf_8():
    as_python_holds_it = "café".encode().decode("ascii", errors="surrogateescape")
    assert bounded_yaml.load(bounded_yaml.dump({"main": as_python_holds_it})) == {"main": "café"}
