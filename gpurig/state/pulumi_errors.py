"""Turns the output of a failed Pulumi run into problems with a fix."""

import re
from dataclasses import replace

from gpurig.base.problems import Problem, Refused, problems_in
from gpurig.clouds import providers
from gpurig.plan.loss import what_is_lost
from gpurig.state.local_state import START_OVER

BLOCKED = (
    "If your address has changed, run `gpurig allow` on the stack, "
    "or add it: `sshFrom: [auto, YOUR_ADDRESS]` under gpurig:network."
)
TRY_ELSEWHERE = "Try later or another type, or name more zones in machine.zones."
_RUN_AGAIN = "Run the command again: it takes over whatever was being made."
_DROPPED = re.compile(
    r"without exit status or exit signal|tcp \S+: \w+: (?:connection reset|connection timed|broken pipe)"
    # These come before the command has started, or when the runner's front is killed and its worker keeps running.
    r"|error: EOF$|Process exited with status (?:137|143)\b",
    re.MULTILINE,
)
# Plugins are reached over loopback, and clouds never are.
_LOST_PROVIDER = re.compile(
    r"error reading from server: (?:EOF|read tcp 127\.0\.0\.1)|transport is closing|exited prematurely"
    r"|Error while dialing:? dial tcp 127\.0\.0\.1"
)
LOG_MARK = "The whole log is on the machine: "
_CRASHED = "Program failed with an unhandled exception"


def _search(kind: str, output: str) -> re.Match[str] | None:
    """Returns the first match of any provider's error pattern of this kind."""
    return next(filter(None, (re.search(getattr(one.errors, kind), output) for one in providers().values())), None)


def failed_steps(output: str) -> dict[str, str]:
    """Returns the cause of each failed step, by the step's name."""
    # A start-up file may have left a line open. A bar marks a line of the step's log.
    return dict(re.findall(r"^[^|\n]*?Step (\S+) failed: (.*)$", output, re.MULTILINE))


def step_logs(output: str) -> list[str]:
    """Returns the paths of the failed steps' logs."""
    return list(dict.fromkeys(re.findall(rf"{LOG_MARK}(/.*)$", output, re.MULTILINE)))


def is_locked(output: str) -> bool:
    return "the stack is currently locked" in output


def was_killed(output: str) -> bool:
    """Returns whether a signal ended Pulumi itself."""
    return output.lstrip().startswith("code: -")


def has_lost_provider(output: str) -> bool:
    return bool(_LOST_PROVIDER.search(output))


def is_over_quota(output: str) -> bool:
    return not failed_steps(output) and bool(_search("over_quota", output))


def lacks_address(output: str) -> bool:
    """Returns whether AWS denied the address. The instance is created first, so it runs and cannot be reached."""
    return is_over_quota(output) and "AddressLimitExceeded" in output


def is_stock_out(output: str) -> bool:
    """Returns whether a zone ran out. A step's log may hold any text, and after a quota error no zone would help."""
    return not failed_steps(output) and not is_over_quota(output) and bool(_search("stock_out", output))


def was_denied(output: str) -> bool:
    """Returns whether the cloud had no capacity, or no quota."""
    return is_stock_out(output) or is_over_quota(output)


def is_dropped(output: str) -> bool:
    is_worse = failed_steps(output) or "failed attempts" in output or has_lost_provider(output) or was_killed(output)
    return not is_worse and bool(_DROPPED.search(output))


def zone_in(output: str) -> str | None:
    """Returns the zone that has run out, if the cloud names it."""
    found = _search("zone", output)
    return next(filter(None, found.groups())) if found else None


def changed_host_key(has_data_disk: bool | None) -> Problem:
    """Returns the error for a changed host key. `has_data_disk` is None if that is unknown."""
    message = "The machine's host key is not the one that it was made with, so gpurig does not log in."
    lost = "what `down` then names" if has_data_disk is None else what_is_lost(has_data_disk)
    fix = f"Put the old key back. Or run `gpurig down` and `gpurig up` for a new VM, and lose {lost}."
    return Problem("error", "host-key", "machine", message, fix)


def checkpoint_error(output: str) -> str | None:
    """Returns why Pulumi could not read the state's file, if that happened."""
    found = re.search(r"failed to load checkpoint:?(.*)", output)
    return found[1].strip() if found else None


def is_local_state_damaged(output: str) -> bool:
    """Returns whether a local state is damaged. Its passphrase is stored beside it, so a wrong one counts too."""
    return bool(checkpoint_error(output) or re.search("snapshot integrity failure|incorrect passphrase", output))


def explain(output: str, has_data_disk: bool | None = None) -> list[Problem]:
    """Returns the problems in the text of an Automation API error: the command's stdout, then its stderr."""
    if steps := failed_steps(output):
        return [_step_failure(name, cause) for name, cause in steps.items()]
    if was_killed(output):
        message = "Pulumi was killed, perhaps for lack of memory."
        return [Problem("error", "pulumi-error", "pulumi", message, _RUN_AGAIN)]
    if has_lost_provider(output):
        message = "A provider plugin of Pulumi ended unexpectedly."
        return [Problem("error", "pulumi-error", "pulumi", message, _RUN_AGAIN)]
    if "passphrase" in output.partition("stderr:")[2]:
        message = "The stack's passphrase is missing or wrong."
        fix = "Run `export PULUMI_CONFIG_PASSPHRASE=YOUR_PASSPHRASE`."
        return [Problem("error", "credentials", "PULUMI_CONFIG_PASSPHRASE", message, fix)]
    if damaged := checkpoint_error(output):
        fix = "For any other stack, restore the .bak file beside its state, or see docs/lifecycle.md#ownership."
        message = f"The stack's state is damaged: {damaged}."
        return [Problem("error", "stored-data", "pulumi", message, f"{START_OVER} {fix}")]
    if account := re.search(r"AWS account ID not allowed: *([0-9]+)", output):
        message = f"Your credentials are those of account {account[1]}, and the stack is deployed in another."
        fix = "Use the profile or AWS_PROFILE that deployed it."
        return [Problem("error", "credentials", "aws:profile", message, fix)]
    if "PULUMI_ACCESS_TOKEN must be set" in output:
        fix = "Run `pulumi login`, or `pulumi login --local`."
        return [Problem("error", "credentials", "pulumi", "You are not logged in.", fix)]
    if dial := re.search(r"after \d+ failed attempts: (.*)", output):
        if re.search("host key mismatch|no common algorithm for host key", dial[1]):
            return [changed_host_key(has_data_disk)]
        message = f"The machine could not be reached: {dial[1]}."
        return [Problem("error", "unreachable", "network.sshFrom", message, BLOCKED)]
    if is_dropped(output):
        message = "The connection dropped; the step keeps running on the machine."
        return [Problem("error", "unreachable", "", message, "Run again to attach to it.")]
    if crash := re.findall(r"^\s*([\w.]*(?:Error|Exception)\b.*)$", output.partition(_CRASHED)[2], re.MULTILINE):
        fix = "`pulumi preview` shows where. If the program is gpurig's own, this is a bug in gpurig."
        message = f"The Pulumi program failed with {crash[-1].rstrip('.')}."
        return [Problem("error", "pulumi-error", "program", message, fix)]
    own = problems_in(output)
    others = [line for line in _error_lines(output, bool(own)) if not any(line in str(problem) for problem in own)]
    # A refusal may quote a cloud's error, for which there is better advice.
    advised = [replace(one, fix=advice[1]) if (advice := _advice(str(one))) else one for one in own]
    return [*advised, *map(_from_line, others)] or [Problem("error", "pulumi-error", "pulumi", output.strip()[-2000:])]


def is_logged_out(refused: Refused) -> bool:
    """Returns whether Pulumi failed because it has no backend."""
    return (refused.problems[0].code, refused.problems[0].path) == ("credentials", "pulumi")


def is_unexplained(problem: Problem) -> bool:
    """Returns whether a problem from `explain` only passes on an error of Pulumi or a cloud, with no known cause."""
    is_passed_on = problem.code in ("pulumi-error", "cloud-error")
    return is_passed_on and problem.fix != _RUN_AGAIN and not _advice(problem.message)


def error_paragraphs(output: str) -> str:
    """Returns the errors in full, without the progress and warnings around them; all the output if none is marked."""
    # An error runs until a warning, or a line that is indented less.
    paragraph = r"^( *)error: .*(?:\n(?:\1(?! *warning:).*| *$))*"
    text = re.sub(r"(?m)^ *stderr: ", "", output)
    return "\n".join(found[0] for found in re.finditer(paragraph, text, re.MULTILINE)) or output


def _error_lines(output: str, is_explained: bool) -> list[str]:
    # A provider lists its errors on the lines after "1 error occurred:".
    errors = re.findall(r"^\s*(?:(?:stderr: )?error:|\*) (?!.*errors? occurred:$)(.*)$", output, re.MULTILINE)
    summary = r"(update|preview) failed|an unhandled error occurred: [Pp]rogram exited"
    errors = [line for line in dict.fromkeys(errors) if not re.match(summary, line)]
    # A local command's own error says more than the provider's echo of the command.
    specific = [line for line in errors if not re.match(r"exit status \d+: running ", line)]
    specific = specific if specific or is_explained else errors
    if other_zones_hint := _search("other_zones", output):
        return [f"{line} {other_zones_hint[1]}" if is_stock_out(line) else line for line in specific]
    return specific


def _advice(line: str) -> tuple[str, str] | None:
    return next(filter(None, (provider.advice(line) for provider in providers().values())), None)


def _step_failure(step: str, cause: str) -> Problem:
    is_full = re.search(r"the disk that holds .* is full|No space left on device", cause)
    fix = ("Make room, or enlarge the disk. " if is_full else "") + "The next run resumes there."
    return Problem("error", "step-failed", f"step {step}", cause.rstrip(".") + ".", fix)


def _from_line(line: str) -> Problem:
    if advice := _advice(line):
        return Problem("error", "cloud-error", advice[0], line, advice[1])
    if quota := _search("over_quota", line):
        keys = (pair for one in providers().values() for pair in one.errors.quota_keys.items())
        key = next((key for name, key in keys if re.search(name, quota[0])), "")
        fix = "Ask for more; docs/planning.md#quota says how. Another zone would not help."
        return Problem("error", "quota", key, line, fix)
    if is_stock_out(line):
        return Problem("error", "stock-out", "machine.zones", line, TRY_ELSEWHERE)
    return Problem("error", "pulumi-error", "", line)
