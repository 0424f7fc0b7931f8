"""The scripts that unpack NVIDIA's files, run as on a host against made-up files, and the probe without nvcc."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.needs import need_program

from gpurig.base.paths import BOOTSTRAP

STANDINS = Path(__file__).parents[1] / "standins" / "cuda"
NVCC = '#!/bin/sh\necho "release 10.2, V10.2.89"\n'
TARGET = "targets/x86_64-linux"
# From what public packagers take out of each kind of installer. A value that starts with "->" is a link.
FLAT = {"bin/nvcc": NVCC, "bin/nvcc.profile": "", "include/cublas_v2.h": "", "lib64/libcublas.so": ""}
WHOLE = {
    "bin/nvcc": NVCC,
    "bin/nvcc.profile": "",
    f"{TARGET}/include/cublas_v2.h": "",
    f"{TARGET}/lib/libcublas.so": "",
}
WHOLE |= {"include": f"->{TARGET}/include", "lib64": f"->{TARGET}/lib"}
COMPONENTS = {f"builds/{'cuda_nvcc' if 'nvcc' in name else 'libcublas'}/{name}": text for name, text in WHOLE.items()}
COMPONENTS |= {"builds/cuda_nvcc/include/crt/host_config.h": "", "builds/nsight_systems/bin/nsys": ""}
PERL = 'system("cp", "-r", ".", (split "=", $ARGV[0])[1]);'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("->"):
            (folder / name).symlink_to(text[2:])
        else:
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
    return folder


def pack(folder, file):
    subprocess.run(["bash", STANDINS / "pack.sh", folder, file], check=True)
    return file


def installer(tmp_path, layout):
    tree = write(tmp_path / "tree", {"builds/NVIDIA-Linux-x86_64.run": "", "run_files/NVIDIA-Linux-x86_64.run": ""})
    if layout is FLAT:
        need_program("perl")
        pack(write(tmp_path / "inner", FLAT | {"install-linux.pl": PERL}), tree / "run_files/cuda-linux.10.0.run")
    else:
        write(tree / "builds/cuda-toolkit" if layout is WHOLE else tree, layout)
    return pack(tree, tmp_path / "cuda.run")


@pytest.fixture
def home(tmp_path):
    need_program("curl")
    # The interpreter that would install the compiler does nothing.
    files = {"activate.sh": "", "env.d/prepare.sh": "", "tools/bin/python": "#!/bin/sh\n", "cuda/variables.sh": ""}
    files["env.sh"] = (BOOTSTRAP / "tools/env.sh").read_text().replace("/opt/gpurig", str(tmp_path / "gpurig"))
    return write(tmp_path / "gpurig", files)


def run(home, script, step, file, **parameters):
    work = home.parent / "work"
    shutil.copytree(BOOTSTRAP / "lib", work / "lib", ignore=shutil.ignore_patterns("notes.sh"), dirs_exist_ok=True)
    (work / "cause.final").unlink(missing_ok=True)
    environment = {"PATH": os.environ["PATH"], "ON_HOST": "yes", "GPURIG": home, "WORK": work, "STEP": step}
    environment |= {"PREFIX": home / "prefix", "VERSION": "10.2", "URL": file.as_uri()}
    environment |= {"SHA256": hashlib.sha256(file.read_bytes()).hexdigest()} | parameters
    done = subprocess.run(["bash", BOOTSTRAP / "steps" / script], cwd=work, env=environment, capture_output=True)
    return (work / "cause").read_text() if done.returncode else "done"


@pytest.mark.parametrize("layout", [FLAT, WHOLE, COMPONENTS], ids=["to 10.0", "10.1 and 10.2", "from 11"])
def test_each_kind_of_installer_gives_the_same_tree_and_no_driver(home, tmp_path, layout):
    assert run(home, "cuda-installer.sh", "cuda", installer(tmp_path, layout)) == "done"
    for name in ("include/cublas_v2.h", "lib/libcublas.so", "lib64/libcublas.so", f"{TARGET}/lib/libcublas.so"):
        assert (home / "prefix" / name).exists()
    assert not [*home.rglob("NVIDIA*"), *home.rglob("nsys"), *(tmp_path / "work").rglob("*.run")]
    assert f"CUDA_HOME={home}/prefix" in (home / "env.d/cuda.sh").read_text()


def test_a_frameworks_toolkit_sets_no_variables_and_is_downloaded_once(home, tmp_path):
    file = installer(tmp_path, WHOLE)
    assert run(home, "cuda-installer.sh", "cuda-theano", file) == "done"
    assert run(home, "cuda-installer.sh", "cuda-theano", file, URL=(tmp_path / "gone").as_uri()) == "done"
    assert [path.name for path in (home / "env.d").iterdir()] == ["prepare.sh"]


def test_a_wrong_checksum_or_version_fails(home, tmp_path):
    file = installer(tmp_path, WHOLE)
    assert "does not have the expected checksum" in run(home, "cuda-installer.sh", "cuda", file, SHA256="0" * 64)
    assert not (home / "prefix").exists()
    assert "not release 11.8" in run(home, "cuda-installer.sh", "cuda", file, VERSION="11.8")


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    need_program("gcc")
    folder = tmp_path_factory.mktemp("libraries")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "all.so", STANDINS / "libraries.c"], check=True)
    return write(folder, {f"lib{name}.so": "->all.so" for name in ("cudart", "cublas", "nvrtc", "cudnn")})


def test_cudnn_comes_out_of_nvidias_archive(home, tmp_path, libraries):
    tree = write(tmp_path / "cuda", {"include/cudnn.h": "", "lib64/libcudnn_static.a": ""})
    shutil.copy(libraries / "all.so", tree / "lib64/libcudnn.so.8")
    archive = Path(shutil.make_archive(tmp_path / "cudnn", "gztar", tmp_path, "cuda"))
    assert run(home, "cudnn.sh", "cudnn", archive, VERSION="8.2.4", CUDA="cuda") == "done"
    assert sorted(path.name for path in (home / "prefix/lib").iterdir()) == ["libcudnn.so", "libcudnn.so.8"]


@pytest.mark.parametrize(
    ("gpus", "fault", "error"),
    [
        ("2", "", ""),
        ("1", "", "CUDA sees 1 GPUs, not 2"),
        ("0", "", "cudaGetDeviceCount failed with status 100"),
        ("2", "cublasSgemm_v2", "the product is wrong on GPU 1"),
        ("2", "cudnnConvolutionForward", "the convolution is wrong on GPU 1"),
    ],
)
def test_the_probe_without_nvcc_passes_only_if_every_gpu_is_right(libraries, gpus, fault, error):
    done = subprocess.run(
        [sys.executable, "-S", BOOTSTRAP / "probes/cuda_libraries_probe.py", "2"],
        env={"LD_LIBRARY_PATH": libraries, "STANDIN_GPUS": gpus, "STANDIN_FAULT": fault},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.strip()) == (int(bool(error)), error)
    assert ("check|passed|cudnn-gpu" in done.stdout) == (not error)
