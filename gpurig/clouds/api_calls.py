"""Error handling and settings that are common to every cloud's API client."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
TIMEOUT_SECONDS = 8.0
POLL_SECONDS = 3.0
# The provider's decrypted config, as Pulumi passes it: lists and sections are JSON.
Settings = Mapping[str, str]


class CloudApiError(Exception):
    """A call to the cloud failed. The text is the reason, on one line and without a full stop."""


@contextmanager
def as_api_errors() -> Iterator[None]:
    try:
        yield
    except CloudApiError:
        raise
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise CloudApiError("the reply could not be understood") from error
    except Exception as error:  # the clients, their credentials and their transports share nothing narrower
        # Google's HttpError has its message as `reason`, and the whole request in its text.
        reason = " ".join(str(getattr(error, "reason", None) or error).split())
        raise CloudApiError(reason[:400].rstrip(".") or type(error).__name__) from error


def wait_until_running(is_running: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_running():
        if time.monotonic() > deadline:
            raise CloudApiError(f"it is still starting after {seconds:.0f} seconds, and is billed once it runs")
        time.sleep(POLL_SECONDS)


class CallCache:
    """Caches each call's result or error. After a service was unreachable, its other calls fail without waiting."""

    def __init__(self) -> None:
        self._answers: dict[object, Any] = {}
        self._unreachable: dict[str, CloudApiError] = {}

    def __call__(self, service: str, ask: Callable[..., T], *arguments: object) -> T:
        question = (ask, arguments)
        if question not in self._answers and service not in self._unreachable:
            try:
                with as_api_errors():
                    self._answers[question] = ask(*arguments)
            except CloudApiError as error:
                self._answers[question] = error
                if isinstance(error.__cause__, OSError):
                    self._unreachable[service] = error
        answer: T | CloudApiError = self._answers[question] if question in self._answers else self._unreachable[service]
        if isinstance(answer, CloudApiError):
            raise answer
        return answer


def json_setting(settings: Settings, key: str, default: Any) -> Any:
    try:
        value = json.loads(settings[key]) if settings.get(key) else default
    except ValueError:
        value = None
    if not isinstance(value, type(default)):
        raise CloudApiError(f"{key} is not a {'list' if isinstance(default, list) else 'section'}")
    return value
