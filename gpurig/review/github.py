"""Keeps gpurig's single comment on a pull request up to date, through GitHub's REST API."""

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
# The author of comments that a workflow's own token posts. No person can have this name.
AUTHOR = "github-actions[bot]"
_PAGE_SIZE = 100
_ATTEMPTS = 4
_LONGEST_WAIT = 240


class ApiError(Exception):
    def __init__(self, message: str, status: int = 0, wait: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        # The seconds to wait, if a rate limit is the cause.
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
        """Posts the comment and returns what it did. Each retry lists again, as a failed request may have worked."""
        attempt = 0
        while True:
            try:
                return self._put(MARKER + text, may_create)
            except ApiError as error:
                # A 404 is retried because the comment may have been deleted after it was listed.
                is_transient = error.wait is not None or error.status in (0, 404) or error.status >= 500
                wait = (2 if error.wait is None else error.wait) * 2**attempt
                attempt += 1
                if not is_transient or attempt == _ATTEMPTS or wait > _LONGEST_WAIT:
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
        """Yields every page's items. Ignores Link headers, so that no reply can send the token to another address."""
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
                detail = " ".join(error.read(300).decode(errors="replace").split())
            raise ApiError(f"GitHub answered {error.code}: {detail}", error.code, _rate_limit(error, detail)) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise ApiError(f"GitHub did not answer: {error}") from None


def _is_ours(comment: dict[str, Any]) -> bool:
    # A deleted account's comment has no user.
    return (comment.get("user") or {}).get("login") == AUTHOR and (comment.get("body") or "").startswith(MARKER.strip())


def _rate_limit(error: urllib.error.HTTPError, detail: str) -> float | None:
    """Returns the seconds that GitHub asks us to wait, reading its headers in the documented order."""
    if error.code not in (403, 429):
        return None
    if (seconds := error.headers.get("Retry-After", "")).isdigit():
        return float(seconds)
    reset = error.headers.get("X-RateLimit-Reset", "")
    if error.headers.get("X-RateLimit-Remaining") == "0" and reset.isdigit():
        return max(1, int(reset) - time.time() + 1)
    return 60 if error.code == 429 or "rate limit" in detail.lower() else None
