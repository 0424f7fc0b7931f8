"""A comment in bootstrap/ is no part of a step's hash, and everything else is."""

import ast
import io
import re
import subprocess
import tokenize

import pytest
from support.plans import plan_of

from gpurig.base import paths
from gpurig.plan import payload
from gpurig.plan.comments import without_comments


def files(suffix):
    return {str(path): path.read_text() for path in sorted(paths.BOOTSTRAP.rglob(f"*.{suffix}"))}


def as_bash_reads(texts):
    """Defines each text as a function, which runs none of it, and prints the functions."""
    script = "".join(f"f{number}() {{\n:\n{text}\n}}\ndeclare -f f{number}\n" for number, text in enumerate(texts))
    return subprocess.run(["bash", "-O", "extglob"], input=script, text=True, capture_output=True, check=True).stdout


def test_bash_reads_each_script_the_same_without_its_comments():
    scripts = files("sh")
    stripped = [without_comments(*script) for script in scripts.items()]
    parsed = as_bash_reads(scripts.values())
    assert as_bash_reads(stripped) == parsed
    # What still looks like a comment is text that bash keeps too.
    left = [found for text in stripped for found in re.findall(r"(?<!\S)# [\w ]*", text)]
    assert [one for one in left if one not in parsed] == []


def test_python_reads_each_module_the_same_without_its_comments():
    def tokens(text):
        every = tokenize.generate_tokens(io.StringIO(text).readline)
        return [one for one in every if one.string.strip() and not one.string.startswith("#!")]

    for name, text in files("py").items():
        owners = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
        documented = (node for node in ast.walk(ast.parse(text)) if isinstance(node, owners))
        docstrings = {node.body[0].lineno for node in documented if ast.get_docstring(node)}
        code = (one for one in tokens(text) if one.type != tokenize.COMMENT and one.start[0] not in docstrings)
        left = tokens(without_comments(name, text))
        assert [(one.string, one.start[1]) for one in left] == [(one.string, one.start[1]) for one in code], name


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("a.cu", '#include <a>\n// why\nf("//x");  // more\n', '#include <a>\nf("//x");'),
        ("a.exs", '# why\nIO.puts("a #{b} # c") # it\'s\n', 'IO.puts("a #{b} # c")'),
        ("a.txt", "# kept\n", "# kept\n"),
    ],
)
def test_other_languages(name, text, code):
    assert without_comments(name, text) == code


@pytest.mark.parametrize(
    ("name", "edit", "rerun"),
    [
        ("lib/common.sh", lambda text: f"{text}\n# It's a remark.\n", set()),
        ("idle/watch.py", lambda text: text.replace('"""', '"""Better. ', 1), set()),
        ("runner.py", lambda text: f"{text}\nGRACE_SECONDS = 11\n", set()),
        ("steps/cudnn.sh", lambda text: f"{text}\ntrue\n", {"cudnn", "exla", "verify"}),
    ],
)
def test_only_an_edit_of_a_steps_code_reruns_it(name, edit, rerun, monkeypatch):
    steps, read = plan_of().steps, payload._read
    before = payload.build_payloads(steps)
    monkeypatch.setattr(payload, "_read", lambda file: edit(read(file)) if file == name else read(file))
    after = payload.build_payloads(steps)
    assert any(after[step].stdin != before[step].stdin for step in after)
    assert {step for step in after if after[step].trigger != before[step].trigger} == rerun
