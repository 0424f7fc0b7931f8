"""Puts a report where the workflows show it: `python -m gpurig.review.publish summary|comment FILE`."""

import argparse
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from gpurig.review import NOTHING_AFFECTED
from gpurig.review.github import MARKER, ApiError, PullRequest

# GitHub counts a comment's characters. Counting bytes is safe however it does that.
COMMENT_LIMIT = 65_536
SUMMARY_LIMIT = 1024 * 1024
NO_REPORT = "**gpurig could not compare the stacks.** The job's log says why.\n"


def truncate(text: str, limit: int, ending: str) -> str:
    """Returns the text, truncated to whole lines within `limit` bytes. A truncated text ends with `ending`."""
    if len(text.encode()) <= limit:
        return text
    ending = f"\n\n{ending}\n"
    return text.encode()[: limit - len(ending.encode())].rpartition(b"\n")[0].decode().rstrip() + ending


def write_summary(report: str, environment: Mapping[str, str]) -> None:
    text = truncate(report or NO_REPORT, SUMMARY_LIMIT, "Cut short. The run's `report` artifact has the full text.")
    Path(environment["GITHUB_STEP_SUMMARY"]).write_bytes(text.encode())
    affected = "failed" if not report else "false" if report.strip() == NOTHING_AFFECTED else "true"
    with Path(environment["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as outputs:
        outputs.write(f"affected={affected}\n")


def write_comment(report: str, environment: Mapping[str, str]) -> int:
    repository = environment["GITHUB_REPOSITORY"]
    run = f"{environment['GITHUB_SERVER_URL']}/{repository}/actions/runs/{environment['GITHUB_RUN_ID']}"
    text = truncate(report or NO_REPORT, COMMENT_LIMIT - len(MARKER), f"Cut short. [The job summary]({run}) has more.")
    number, token = int(environment["PULL_REQUEST"]), environment["GITHUB_TOKEN"]
    pull_request = PullRequest(environment["GITHUB_API_URL"], repository, number, token)
    try:
        print(pull_request.comment(text, may_create=report.strip() != NOTHING_AFFECTED))
    except ApiError as error:
        if not error.is_read_only:
            print(f"error: {error} The report is in the job summary.", file=sys.stderr)
            return 1
        print("::notice::This run may not comment, as is usual for a fork. The report is in the job summary.")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("where", choices=["summary", "comment"])
    parser.add_argument("report", type=Path)
    arguments = parser.parse_args()
    # The file is empty if `gpurig diff` failed, and missing if it never ran.
    report = arguments.report.read_text(encoding="utf-8", errors="replace") if arguments.report.is_file() else ""
    try:
        if arguments.where == "comment":
            return write_comment(report, os.environ)
        arguments.report.touch()
        write_summary(report, os.environ)
    except KeyError as missing:
        parser.error(f"{missing} is not set; this runs in the pull-request workflow")
    return 0


if __name__ == "__main__":
    sys.exit(main())
