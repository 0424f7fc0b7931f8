"""Keeps a run apart from other runs, from the test's own event loop, and from this computer's settings."""

import asyncio
import contextvars
import gc
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

from gpurig.base import paths

T = TypeVar("T")
_HIDDEN = ("GPURIG_", "PULUMI_", "AWS_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_", "USER_PROJECT_")
# The working folder and the environment belong to the whole process.
_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def isolated(folder: Path, environment: Mapping[str, str]) -> Iterator[None]:
    """Works in `folder` with an empty GPURIG_HOME, and without the variables of gpurig, Pulumi and the clouds."""
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory(prefix="gpurig-") as home, chdir(folder):
        kept = {name: value for name, value in os.environ.items() if not name.startswith(_HIDDEN)}
        with mock.patch.dict(os.environ, {**kept, "GPURIG_HOME": home, **environment}, clear=True), _quiet_imports():
            yield


@contextmanager
def _quiet_imports() -> Iterator[None]:
    """A cloud's SDK defines thousands of classes. That sets off garbage collection, and the deprecated ones warn."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"pulumi_(aws|command|gcp)\b")
            yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def own_modules(folder: Path) -> Iterator[None]:
    """Imports the program's modules afresh, since one may declare resources while it is imported."""
    earlier = {name: sys.modules.pop(name) for name in _modules_in(folder)}
    try:
        with mock.patch.object(sys, "path", [str(folder), *sys.path]):
            yield
    finally:
        for name in _modules_in(folder):
            del sys.modules[name]
        sys.modules.update(earlier)


def _modules_in(folder: Path) -> list[str]:
    """Returns the modules that were found through `folder`, which those in its .venv were not."""
    if folder == paths.ROOT:
        return []
    tops = {path.name.removesuffix(".py"): str(path) for path in folder.iterdir()}
    return [
        name
        for name, module in list(sys.modules.items())
        if (top := tops.get(name.partition(".")[0])) and name != "__main__" and _place_of(module).startswith(top)
    ]


def _place_of(module: object) -> str:
    return str(getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), ""))


def in_own_thread(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Returns the result of work that had an event loop and context variables of its own."""
    done: Future[T] = Future()

    def run() -> None:
        try:
            done.set_result(asyncio.run(work()))
        except BaseException as error:
            done.set_exception(error)

    # A daemon, so that Ctrl-C ends the tests even if the program hangs.
    threading.Thread(target=contextvars.Context().run, args=(run,), daemon=True).start()
    return done.result()
