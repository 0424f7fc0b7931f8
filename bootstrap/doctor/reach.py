"""Which nvcc and which of NVIDIA's libraries each kind of shell finds, in the order in which it would."""

import os
import pwd
import re
from functools import partial
from typing import Callable, Dict, List, Optional

from .reading import SYSTEM_PATH, Facts, below, distinct, first, names_in, read, run, together

VARIABLES = ("PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "XLA_TARGET", "CUDA_VISIBLE_DEVICES", "GPURIG_ENV")
LIBRARY = re.compile(r"lib(cudnn|cublas|cudart|cuda|nvidia-ml)\.so\.\d+(\.\d)?$")
SHOW = "echo; echo gpurig-variables; /usr/bin/env -0"
SHELL_SECONDS = 6
SYSTEM_START_UP = ("environment", "profile", "profile.d/*.sh", "bash.bashrc", "bashrc", "zsh/zsh*")
OWN_START_UP = (".bash_profile", ".bash_login", ".profile", ".bashrc", ".zshenv", ".zprofile", ".zshrc", ".cshrc")
Variables = Dict[str, str]


def variables_in(output: str) -> Optional[Variables]:
    _, mark, rest = output.rpartition("\ngpurig-variables\n")
    pairs = (entry.partition("=") for entry in rest.split("\0"))
    return {name: value for name, _, value in pairs} if mark else None


def login_variables() -> Optional[Variables]:
    account = pwd.getpwuid(os.getuid())
    shell = account.pw_shell or "/bin/sh"
    start = {"PATH": SYSTEM_PATH, "HOME": os.path.expanduser("~"), "SHELL": shell, "TERM": "dumb"}
    start.update(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", read("/etc/environment"), re.MULTILINE))
    start.update(USER=account.pw_name, LOGNAME=account.pw_name, HISTFILE=os.devnull)
    # The dash makes any shell a login shell. Most people's lines lie behind the test for an interactive one.
    return variables_in(run(["-" + os.path.basename(shell), "-i", "-c", SHOW], SHELL_SECONDS, start, shell).text)


def environment_variables(folder: str, name: str) -> Optional[Variables]:
    return variables_in(run([folder + "/bin/run-in", name, "/bin/sh", "-c", SHOW], SHELL_SECONDS).text)


def folders_of(variables: Variables, name: str) -> List[str]:
    return [folder for folder in variables.get(name, "").split(":") if folder.startswith("/")]


def cudnn_version(folder: str) -> str:
    """A wheel's library has only the major version in its name."""
    header = read(folder + "/../include/cudnn_version.h")
    return ".".join(first(rf"^#define CUDNN_{part} +(\d+)", header) for part in ("MAJOR", "MINOR", "PATCHLEVEL"))


def library(path: str, through: str) -> Facts:
    real, name = os.path.realpath(path), os.path.basename(path)
    version, folder = first(r"\.so\.([\d.]+)$", real), os.path.dirname(real)
    is_cudnn = name.startswith("libcudnn")
    if is_cudnn and "." not in version and cudnn_version(folder).startswith(version + "."):
        version = cudnn_version(folder)
    parts = [part for part in names_in(folder) if part.startswith("libcudnn_")] if is_cudnn else []
    try:
        with open(real, "rb") as file:
            whole = file.read(4) == b"\x7fELF"
    except OSError:
        whole = False
    return {"name": name, "path": path, "version": version, "through": through, "whole": whole, "parts": parts}


def libraries_in(folders: List[str], through: str) -> List[Facts]:
    paths = [f"{folder}/{name}" for folder in distinct(folders) for name in names_in(folder) if LIBRARY.match(name)]
    # The loader passes over a link that leads nowhere.
    return [library(path, through) for path in paths if os.path.exists(path)]


def registered_libraries() -> List[Facts]:
    listed = re.findall(r"^\s*(\S+) \(libc6,\w[^)]*\) => (.+)$", run(["ldconfig", "-p"]).text, re.MULTILINE)
    return [library(path, "ldconfig") for name, path in listed if LIBRARY.match(name) and os.path.exists(path)]


def compilers_in(folders: List[str]) -> List[str]:
    return distinct(path for path in (folder + "/nvcc" for folder in folders) if os.access(path, os.X_OK))


def release_of(nvcc: str) -> str:
    return first(r"release (\d+\.\d+)", run([nvcc, "--version"]).text)


def start_up_lines() -> List[str]:
    """Those that set a search path, as FILE:NUMBER: TEXT."""
    setting = re.compile(r"\s*(export |setenv )?\s*(PATH|LD_LIBRARY_PATH|CUDA_HOME)[= ]")
    return [
        f"{path}:{number}: {line.strip()[:200]}"
        for path in below("/etc", *SYSTEM_START_UP) + below(os.path.expanduser("~"), *OWN_START_UP)
        for number, line in enumerate(read(path).splitlines(), 1)
        if setting.match(line)
    ]


def reach(environments: Dict[str, List[str]]) -> Facts:
    """`environments` has the names of gpurig's, by the folder of their installation."""
    tasks: Dict[str, Callable[[], object]] = {"command": lambda: dict(os.environ), "login": login_variables}
    for folder, names in environments.items():
        tasks.update({f"{folder}:{name}": partial(environment_variables, folder, name) for name in names})
    answers = together(tasks, SHELL_SECONDS + 1)[0]
    shells = {name: variables for name, variables in answers.items() if variables}
    on_path = {name: compilers_in(folders_of(variables, "PATH")) for name, variables in shells.items()}
    # Of the links to one toolkit, the name in CUDA_HOME is kept, by which the doctor looks it up.
    homes = [home.rstrip("/") for variables in shells.values() for home in folders_of(variables, "CUDA_HOME")]
    toolkits = distinct(homes + below("/usr/local", "cuda-*", "cuda") + below("/opt", "cuda*"))
    elsewhere = compilers_in([toolkit + "/bin" for toolkit in toolkits])
    every = {nvcc for found in (*on_path.values(), elsewhere) for nvcc in found}
    releases = together({nvcc: partial(release_of, nvcc) for nvcc in every}, SHELL_SECONDS)[0]
    registered = registered_libraries()

    def compilers(paths: List[str]) -> List[Facts]:
        return [{"name": "nvcc", "path": path, "version": releases.get(path, "")} for path in paths]

    views: Dict[str, Facts] = {
        name: {
            "variables": {key: variables[key] for key in VARIABLES if key in variables},
            "found": compilers(on_path[name])
            + libraries_in(folders_of(variables, "LD_LIBRARY_PATH"), "LD_LIBRARY_PATH")
            + registered,
        }
        for name, variables in shells.items()
    }
    others = compilers(elsewhere) + libraries_in([toolkit + "/lib64" for toolkit in toolkits], "")
    found = [one["path"] for view in views.values() for one in view["found"]]
    # NVIDIA's packages give one toolkit three names.
    new = distinct(found + [one["path"] for one in others])
    others = [one for one in others if one["path"] in new]
    return {"views": views, "elsewhere": others, "start_up": start_up_lines()}
