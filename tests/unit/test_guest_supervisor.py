"""The process that keeps a sandbox guest running."""

import subprocess
import sys

import pytest

# Sends itself SIGTERM at each of the first lines that the wait runs, in Python's own modules too.
SCRIPT = """
import itertools, signal, sys, threading, time
from unittest.mock import Mock
from gpurig.sandbox import admin, processes

def boot(description, stopping):
    lines, shut_down = itertools.count(), Mock()
    def trace(frame, event, _):
        if next(lines) == moment:
            signal.raise_signal(signal.SIGTERM)
        return trace
    sys.settrace(trace)
    processes.wait_or_shut_down(Running(), stopping, shut_down, threading.Event())
    sys.settrace(None)
    print(shut_down.call_count)

class Running:
    poll = wait = lambda *_: None

time.sleep, admin.nspawn.boot = lambda _: None, boot
for moment in range(60):
    admin.supervise(Mock(exists=False))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_a_stop_is_obeyed_at_whatever_moment_it_arrives():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=30, check=True)
    assert done.stdout.split() == ["1"] * 60
