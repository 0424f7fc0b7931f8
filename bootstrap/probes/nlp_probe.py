"""nlp_probe.py GPUS. Each library computes something small whose result is known."""

import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Others may be using the GPUs, and these would take nearly all of each.
os.environ |= {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

import numpy
from verdict import FILTER, IMAGE, LEFT, RIGHT, judge

Results = Iterator[tuple[str, Any, Any]]
FORTRAN = "real, external :: sdot\nprint '(i0)', nint(sdot(2, [1., 2.], 1, [3., 4.], 1))\nend\n"
CPP = """#include <boost/integer/common_factor_rt.hpp>
#include <cstdio>
#include <hdf5.h>
int main() { std::printf("%d %d", boost::integer::gcd(12, 18), int(H5Tget_size(H5T_STD_I32LE))); }
"""


def numbers() -> Results:
    import h5py
    import pandas
    from scipy import linalg
    from sklearn.compose import ColumnTransformer
    from sklearn.preprocessing import MinMaxScaler

    yield "NumPy", (numpy.array(FILTER) @ [1, 1]).tolist(), [3, 7]
    yield "SciPy", round(linalg.det(FILTER), 6), -2
    table = pandas.DataFrame({"word": ["a", "b", "a"], "count": [1, 2, 3]})
    yield "pandas", table.groupby("word")["count"].sum().to_dict(), {"a": 4, "b": 2}
    scaled = ColumnTransformer([("scaled", MinMaxScaler(), ["count"])]).fit_transform(table)
    yield "scikit-learn", scaled.ravel().tolist(), [0, 0.5, 1]
    with h5py.File(io.BytesIO(), "w") as file:
        file["filter"] = FILTER
        yield "h5py", file["filter"][1].tolist(), FILTER[1]


def words() -> Results:
    import nltk
    import spacy
    import vowpalwabbit
    from gensim.corpora import Dictionary

    yield "NLTK", nltk.PorterStemmer().stem("running"), "run"
    yield "gensim", Dictionary([["a", "b"]]).doc2bow(["b", "a", "b"]), [(0, 1), (1, 2)]
    yield "spaCy", [token.text for token in spacy.blank("en")("Don't stop.")], ["Do", "n't", "stop", "."]
    learner = vowpalwabbit.Workspace(quiet=True)
    for _ in range(50):
        learner.learn("1 | good")
        learner.learn("-1 | bad")
    yield "Vowpal Wabbit", [round(learner.predict(f"| {word}")) for word in ("good", "bad")], [1, -1]


def tools(folder: Path) -> Results:
    def run(command: str, **files: str) -> str:
        for suffix, text in files.items():
            (folder / f"test_it.{suffix}").write_text(text)
        done = subprocess.run(command, shell=True, cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
        return done.stdout.strip() if done.returncode == 0 else f"status {done.returncode}"

    yield "IPython", run("IPYTHONDIR=. ipython --quick -c 'print(6 * 7)'").split()[-1][-2:], "42"
    yield "nose", "Ran 1 test" in run("nosetests test_it.py 2>&1", py="def test_it():\n    assert 6 * 7 == 42\n"), True
    link = '-L"$CONDA_PREFIX/lib" -Wl,-rpath,"$CONDA_PREFIX/lib"'
    yield "Fortran and BLAS", run(f"gfortran test_it.f90 {link} -lopenblas && ./a.out", f90=FORTRAN), "11"
    yield "Boost and HDF5", run(f'g++ -I"$CONDA_PREFIX/include" test_it.cc {link} -lhdf5 && ./a.out', cc=CPP), "6 4"
    wrapper = run("swig -python test_it.i && cat wrapped.py", i="%module wrapped\nint twice(int number);\n")
    yield "SWIG", "def twice(number)" in wrapper, True


def gpus_of(backend: str) -> int:
    module = sys.modules[backend]
    if backend == "tensorflow":
        module.config.set_soft_device_placement(False)
        return len(module.config.list_physical_devices("GPU"))
    if backend == "jax":
        return sum(device.platform == "gpu" for device in module.devices())
    return int(module.cuda.device_count())


def gpu_that_holds(tensor: Any, backend: str) -> int | None:
    if backend == "jax":
        [device] = tensor.devices()
        return int(device.id) if device.platform == "gpu" else None
    kind, _, index = str(tensor.device).lower().rpartition(":")
    return int(index) if kind.endswith(("gpu", "cuda")) else None


def compute(index: int | None) -> tuple[list[float], int | None]:
    """Keras has no gradient of its own. This one is the image convolved with ones."""
    with keras.device("cpu:0" if index is None else f"gpu:{index}"):
        image = keras.ops.reshape(keras.ops.array(IMAGE), (1, 3, 3, 1))
        kernels = [keras.ops.reshape(keras.ops.array(each), (2, 2, 1, 1)) for each in (FILTER, [1.0] * 4)]
        results = [keras.ops.conv(image, kernel, data_format="channels_last") for kernel in kernels]
    values = [float(value) for result in results for value in keras.ops.convert_to_numpy(result).ravel()]
    return values, gpu_that_holds(results[0], keras.backend.backend())


def multiply(index: int | None) -> tuple[list[float], int | None]:
    with keras.device("cpu:0" if index is None else f"gpu:{index}"):
        result = keras.ops.matmul(keras.ops.array(LEFT), keras.ops.array(RIGHT))
    return keras.ops.convert_to_numpy(result).ravel().tolist(), gpu_that_holds(result, keras.backend.backend())


with tempfile.TemporaryDirectory() as scratch:
    names = []
    for group in (numbers(), words(), tools(Path(scratch))):
        for name, result, known in group:
            if result != known:
                sys.exit(f"{name} computed {result!r}, not {known!r}")
            names.append(name)
print(f"check|passed|nlp|{', '.join(names)}")

import keras

backend = keras.backend.backend()
judge("nlp-keras", f"Keras {keras.__version__} on {backend}", int(sys.argv[-1]), gpus_of(backend), compute, multiply)
