"""Child processes that cannot outlive their supervisor."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

SHUTDOWN_SECONDS = 60
# A guest with buckets finishes its uploads first.
UPLOAD_SECONDS = 600


@contextmanager
def child(*command: str, **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(["setpriv", "--pdeathsig", "TERM", *command], encoding="utf-8", **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_or_shut_down(
    process: subprocess.Popen[str],
    is_stopping: Callable[[], bool],
    shut_down: Callable[[], None],
    has_buckets: threading.Event,
) -> None:
    """Waits for the process to exit. Once `is_stopping`, calls `shut_down` and waits only until the timeout."""
    while process.poll() is None:
        if is_stopping():
            shut_down()
            with suppress(subprocess.TimeoutExpired):
                process.wait(UPLOAD_SECONDS if has_buckets.is_set() else SHUTDOWN_SECONDS)
            return
        time.sleep(0.05)
