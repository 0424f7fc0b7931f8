"""The one comment on a pull request, through GitHub's REST API."""

import http.client
import itertools
import json
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MARKER = "<!-- gpurig report -->\n"
# Whom a workflow's own token writes as. No person can have this name.
AUTHOR = "github-actions[bot]"
_PAGE_SIZE = 100
_ATTEMPTS = 4
_LONGEST_WAIT = 240


class ApiError(Exception):
    def __init__(self, message: str, status: int = 0, wait: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        # In seconds, where a rate limit is the cause.
        self.wait = wait

    @property
    def is_read_only(self) -> bool:
        return self.status == 403 and self.wait is None


@dataclass(frozen=True)
class PullRequest:
    api: str
    repository: str
    number: int
    token: str

    def comment(self, text: str, may_create: bool) -> str:
        """Says what it did. Each attempt looks again, since a request that failed may still have taken effect."""
        attempt = 0
        while True:
            try:
                return self._put(MARKER + text, may_create)
            except ApiError as error:
                # A comment that is deleted after it was listed is not found.
                may_pass = error.wait is not None or error.status in (0, 404) or error.status >= 500
                wait = (2 if error.wait is None else error.wait) * 2**attempt
                attempt += 1
                if not may_pass or attempt == _ATTEMPTS or wait > _LONGEST_WAIT:
                    raise
                time.sleep(wait)

    def _put(self, body: str, may_create: bool) -> str:
        issues = f"{self.api}/repos/{self.repository}/issues"
        ours = next(filter(_is_ours, self._pages(f"{issues}/{self.number}/comments")), None)
        if ours is None:
            if not may_create:
                return "There is nothing to comment on."
            self._call("POST", f"{issues}/{self.number}/comments", body)
            return "Wrote the comment."
        if ours["body"].strip() == body.strip():
            return "The comment is up to date."
        self._call("PATCH", f"{issues}/comments/{ours['id']}", body)
        return "Updated the comment."

    def _pages(self, url: str) -> Iterator[dict[str, Any]]:
        """Counts the pages itself, so that no reply can send the token to another address."""
        for number in itertools.count(1):
            yield from (page := self._call("GET", f"{url}?per_page={_PAGE_SIZE}&page={number}"))
            if len(page) < _PAGE_SIZE:
                return

    def _call(self, method: str, url: str, body: str | None = None) -> Any:
        data = None if body is None else json.dumps({"body": body}).encode()
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json", "User-Agent": "gpurig"}
        request = urllib.request.Request(url, data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urllib.request.urlopen(request, timeout=30) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            with error:
                said = " ".join(error.read(300).decode(errors="replace").split())
            raise ApiError(f"GitHub answered {error.code}: {said}", error.code, _rate_limit(error, said)) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise ApiError(f"GitHub did not answer: {error}") from None


def _is_ours(comment: dict[str, Any]) -> bool:
    # A deleted account's comment has no user.
    return (comment.get("user") or {}).get("login") == AUTHOR and (comment.get("body") or "").startswith(MARKER.strip())


def _rate_limit(error: urllib.error.HTTPError, said: str) -> float | None:
    """The wait that GitHub asks for, in its order of precedence."""
    if error.code not in (403, 429):
        return None
    if (seconds := error.headers.get("Retry-After", "")).isdigit():
        return float(seconds)
    reset = error.headers.get("X-RateLimit-Reset", "")
    if error.headers.get("X-RateLimit-Remaining") == "0" and reset.isdigit():
        return max(1, int(reset) - time.time() + 1)
    return 60 if error.code == 429 or "rate limit" in said.lower() else None
