"""Times `gpurig doctor --log` on logs of 100 MB: .venv/bin/python benchmarks/doctor_log.py [CASES]

With CASES, a JSON Lines file of objects with `log` and `cause`, it scores the rules on those instead.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from gpurig.doctor.causes import causes
from gpurig.doctor.finding import BENIGN, Finding
from gpurig.doctor.log import diagnose
from gpurig.doctor.phrases import wordings

SIZE = 100_000_000
MAX_SECONDS, MAX_MEGABYTES = 10, 200
# Made from the rules to defeat their index. It shows that time stays linear, and has no target.
WORST_CASE = "halves of messages"
TRAINING = "".join(
    f"2026-01-02 03:04:{step % 60:02}.123 [rank0]: \x1b[32mINFO\x1b[0m step {step} loss={1 / step:.5f} on cuda:0\n"
    for step in range(1, 2000)
)
FAILURE, CAUSE = "\nmodprobe: ERROR: could not insert 'nvidia': Key was rejected by service\n", "secure-boot"


def shapes() -> dict[str, tuple[str, str]]:
    """By name, what is repeated to fill the log, and its encoding."""
    phrases = [phrase for cause in causes().values() for rule in cause.rules for phrase in rule.phrases]
    runs = [wording.runs for phrase in phrases for wording in wordings(phrase)]
    return {
        "a training log": (TRAINING, "utf-8"),
        "as one line": (TRAINING.replace("\n", " "), "utf-8"),
        "in UTF-16": (TRAINING, "utf-16-le"),
        "every known message": ("".join(f"{b' '.join(one).decode()}\n" for one in runs), "utf-8"),
        WORST_CASE: ("".join(f"{one[0].decode()}\n" for one in runs if len(one) > 1), "utf-8"),
        "very short lines": ("1\n", "utf-8"),
    }


def write(path: Path, text: str, encoding: str) -> None:
    block = (text * (1 + 1_000_000 // len(text))).encode(encoding)
    with path.open("wb") as log:
        while log.tell() < SIZE:
            log.write(block[: SIZE - log.tell()])
        log.write(FAILURE.encode(encoding))


def measure(path: Path) -> tuple[float, float, float]:
    """Seconds, seconds of CPU, and peak megabytes."""
    command, began = [sys.executable, "-m", "gpurig", "doctor", "--log", str(path)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    if f". {CAUSE}" not in output:
        sys.exit(f"The failure at the end of the log was missed:\n{output}")
    megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes


def time_logs() -> bool:
    fits = True
    with tempfile.TemporaryDirectory() as folder:
        for name, (text, encoding) in shapes().items():
            write(Path(folder, "log"), text, encoding)
            seconds, cpu, megabytes = measure(Path(folder, "log"))
            print(f"{name}: {seconds:.1f} s ({cpu:.1f} s of CPU), {megabytes:.0f} MB", flush=True)
            fits &= (seconds < MAX_SECONDS or name == WORST_CASE) and megabytes < MAX_MEGABYTES
    print(f"targets: {MAX_SECONDS} s and {MAX_MEGABYTES} MB")
    return fits


def verdict(cause: str, findings: list[Finding]) -> str:
    """Returns whether the first finding is right or wrong, or there is no answer. A benign log may have no error."""
    named = [finding for finding in findings if finding.cause != BENIGN]
    if cause == BENIGN:
        return "wrong" if any(finding.severity == "error" for finding in named) else "right"
    if not named:
        return "no answer"
    return "right" if named[0].cause == cause else "wrong"


def score(path: Path) -> bool:
    cases = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    counts: Counter[str] = Counter()
    for case in cases:
        findings = diagnose(case["log"])
        counts[result := verdict(case["cause"], findings)] += 1
        if result != "right":
            print(f"{result}: {case['cause']} was taken for {[one.cause for one in findings]}: {case['log'][:100]!r}")
    print(f"Of {len(cases)} logs: {counts['right']} right, {counts['wrong']} wrong, {counts['no answer']} unanswered.")
    return not counts["wrong"]


if __name__ == "__main__":
    sys.exit(not (score(Path(sys.argv[1])) if sys.argv[1:] else time_logs()))
