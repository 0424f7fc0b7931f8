"""The comment and the job summary."""

import time
from unittest.mock import Mock, patch

import pytest
from support.github import TOKEN, serving

from gpurig.review import NOTHING_AFFECTED, publish
from gpurig.review.github import MARKER, PullRequest


@pytest.fixture
def github():
    with serving() as github:
        yield github


def comment(github, text="report"):
    with patch("gpurig.review.github.time", wraps=time, sleep=Mock()) as clock:
        PullRequest(github.url, "lab/rigs", 7, TOKEN).comment(text, may_create=True)
    return [call.args[0] for call in clock.sleep.call_args_list]


def test_one_comment_is_written_and_then_updated_in_place(github):
    for text in ("first", "second", "second"):
        assert publish.write_comment(text, github.environment) == 0
    assert [one["body"] for one in github.comments] == [f"{MARKER}second"]
    assert github.requests == ["GET", "POST", "GET", "PATCH", "GET"]


def test_ours_is_found_on_a_later_page_among_imitations(github):
    github.add(f"{MARKER}copied", {"login": "github-actions", "type": "User"})
    github.add(f"{MARKER}by a deleted account", None)
    github.add(f"Another workflow quotes {MARKER}")
    for _ in range(230):
        github.add("Looks good.", {"login": "ada", "type": "User"})
    ours, others = github.add(f"{MARKER}old"), [dict(one) for one in github.comments[:-1]]
    comment(github, "new")
    assert (ours["body"], github.comments[:-1]) == (f"{MARKER}new", others)
    assert github.requests == ["GET", "GET", "GET", "PATCH"]


def test_the_token_does_not_follow_a_link_elsewhere(github):
    for _ in range(101):
        github.add("Looks good.")
    with serving() as other:
        github.links_to = other.url
        comment(github)
    assert (other.requests, github.requests) == ([], ["GET", "GET", "POST"])


def test_nothing_to_tell_makes_no_comment_but_corrects_an_old_one(github):
    publish.write_comment(f"{NOTHING_AFFECTED}\n", github.environment)
    assert github.comments == []
    github.add(f"{MARKER}Replaces the machine.")
    publish.write_comment(f"{NOTHING_AFFECTED}\n", github.environment)
    assert NOTHING_AFFECTED in github.comments[0]["body"]
    publish.write_comment("", github.environment)
    assert "could not compare" in github.comments[0]["body"]


def test_a_long_report_is_cut_at_a_line_and_links_to_the_summary(github):
    line = "- `cuda`: 12.9 → 13.0 😀"
    assert publish.write_comment(f"{line}\n" * 5000, github.environment) == 0
    body = github.comments[0]["body"]
    *kept, blank, last = body.removeprefix(MARKER).splitlines()
    assert (set(kept), blank) == ({line}, "")
    assert f"({github.url}/lab/rigs/actions/runs/5)" in last
    assert 65_400 < len(body.encode()) <= 65_536


def test_a_fork_cannot_comment_and_that_fails_nothing_but_a_bad_token_does(github, capsys):
    github.faults = [(403, {"X-RateLimit-Remaining": "4999"}, "Resource not accessible by integration")]
    assert publish.write_comment("report", github.environment) == 0
    assert (github.requests, "job summary" in capsys.readouterr().out) == (["GET", "POST"], True)
    assert publish.write_comment("report", github.environment | {"GITHUB_TOKEN": "expired"}) == 1


@pytest.mark.parametrize(
    ("faults", "waits"),
    [
        ([(429, {"Retry-After": "7"}, "")], [7]),
        ([(403, {}, "You have exceeded a secondary rate limit")] * 2, [60, 120]),
        ([(502, {}, "")], [2]),
    ],
)
def test_a_passing_refusal_is_waited_out_and_leaves_one_comment(github, faults, waits):
    github.faults = list(faults)
    assert comment(github) == waits
    assert len(github.comments) == 1


def test_a_spent_hourly_limit_is_waited_for_only_if_it_ends_soon(github):
    def spent(seconds):
        return 403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + seconds)}, ""

    github.faults = [spent(-5)]
    assert comment(github) == [1]
    github.faults = [spent(3000)]
    assert publish.write_comment("another", github.environment) == 1


@pytest.mark.parametrize(
    ("report", "affected"),
    [(f"{NOTHING_AFFECTED}\n", "false"), ("", "failed"), ("a line\n" * 200_000, "true")],
    ids=["nothing", "failed", "long"],
)
def test_the_summary_keeps_to_its_own_limit(tmp_path, report, affected):
    files = {name: tmp_path / name for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
    publish.write_summary(report, files)
    assert min(len(report), 1_048_000) <= files["GITHUB_STEP_SUMMARY"].stat().st_size <= 1024 * 1024
    assert files["GITHUB_OUTPUT"].read_text() == f"affected={affected}\n"
