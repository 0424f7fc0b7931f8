"""Runs seeded cases under a cap on CPU time and memory, offline, and prints what went wrong as JSON.

PYTHONPATH=tests python -m fuzz.run [--seed 7] [--cases 1000] [TARGET ...]
PYTHONPATH=tests python -m fuzz.run --only paste/7/412       # one finding again, with its traceback
"""

import argparse
import faulthandler
import json
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from fuzz import samples
from fuzz.targets import TARGETS, write

# For one case. The slowest honest ones take a tenth of this.
CPU_SECONDS = 5
MEMORY_BYTES = 1 << 30


class Stopped(BaseException):
    """Not an Exception, so that the code under test cannot take it for bad input."""


def _out_of_time(*_):
    raise Stopped(f"over {CPU_SECONDS} s of CPU")


def _stay_offline(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "subprocess.Popen", "os.system"):
        raise Stopped(f"{event} in an offline command")


def run_case(name):
    # Code in C may never see the timer. The kernel then ends the process, and `_last_words` says where it was.
    _last_words.seek(0), _last_words.write(f"{name:40}\n"), _last_words.flush()
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 4 * CPU_SECONDS, resource.RLIM_INFINITY))
    case = TARGETS[name.partition("/")[0]](random.Random(name))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        return case()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _kind(error):
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "/gpurig/" in frame.filename and "site-packages" not in frame.filename]
    frame = (ours or frames)[-1]
    return f"{type(error).__name__} at {'/'.join(frame.filename.split('/')[-2:])}:{frame.lineno}"


def fuzz(target, seed, cases):
    accepted, findings, began = 0, {}, time.process_time()
    for name in (f"{target}/{seed}/{number}" for number in range(cases)):
        try:
            accepted += run_case(name)
        except (Exception, Stopped) as error:
            findings.setdefault(_kind(error), f"{name}: {str(error)[:200]!a}")
    return {"cases": cases, "accepted": accepted, "cpu": round(time.process_time() - began, 1), "findings": findings}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=100, help="for each target")
    parser.add_argument("--only", metavar="TARGET/SEED/NUMBER")
    parser.add_argument(
        "--current", default=os.devnull, metavar="FILE", help="gets the running case, and where it hung"
    )
    options = parser.parse_args()
    _last_words = Path(options.current).open("w")  # noqa: SIM115
    faulthandler.register(signal.SIGXCPU, _last_words, chain=True)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, _out_of_time)
    warnings.simplefilter("error", FutureWarning)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["HOME"] = folder
        write(samples.FILES)
        sys.addaudithook(_stay_offline)
        if options.only:
            print(f"{TARGETS[options.only.partition('/')[0]](random.Random(options.only)).args!a}"[:3000])
            sys.exit(print("accepted" if run_case(options.only) else "refused"))
        results = {target: fuzz(target, options.seed, options.cases) for target in options.targets or TARGETS}
    print(json.dumps(results, indent=2))
    sys.exit(any(result["findings"] for result in results.values()))
