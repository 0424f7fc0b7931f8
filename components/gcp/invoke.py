"""Calls the provider's functions concurrently. The typed ones block, so a search of all zones would take minutes."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import pulumi

from gpurig.base.problems import Refused, refuse

from ..providers import explicit_provider, may_answer_nothing
from ..pulumi_internals import wait_for

Answer = dict[str, Any]
_MAX_CONCURRENT = 32


@cache
def _sdk_version(package: str) -> str:
    return version(f"pulumi-{package}")


async def ask(function: str, question: Mapping[str, str]) -> Answer | Exception:
    """Returns the answer of a Compute function such as getDisk, or its error."""
    return await ask_provider(f"gcp:compute/{function}:{function}", question)


async def ask_provider(token: str, question: Mapping[str, Any]) -> Answer | Exception:
    """Returns the answer or the error. The answer is empty only where that means that nothing exists."""
    package = token.partition(":")[0]
    # With the SDK's version, the engine picks the default provider that the resources use.
    options = pulumi.InvokeOptions(provider=explicit_provider(package), version=_sdk_version(package))
    try:
        answer = dict(await pulumi.runtime.invoke_async(token, question, options) or {})
    except Exception as error:  # the SDK raises nothing narrower
        return error
    return answer if answer or may_answer_nothing() else ValueError("The provider's answer is empty.")


def ask_each(function: str, questions: Iterable[Mapping[str, str]]) -> list[Answer | Exception]:
    """Returns the answers or errors in the order of the questions."""

    async def ask_limited(question: Mapping[str, str], limit: asyncio.Semaphore) -> Answer | Exception:
        async with limit:
            return await ask(function, question)

    async def ask_all() -> list[Answer | Exception]:
        limit = asyncio.Semaphore(_MAX_CONCURRENT)
        return await asyncio.gather(*(ask_limited(question, limit) for question in questions))

    return wait_for(ask_all())


def ask_one(
    function: str, question: Mapping[str, str], what: str, *absences: str, path: str = "gcp:project"
) -> Answer | None:
    """Returns the answer, or None for a failure with one of the `absences` in it. Raises Refused for any other."""
    [answer] = ask_each(function, [question])
    if not isinstance(answer, Exception):
        return answer
    if any(absence in str(answer) for absence in absences):
        return None
    raise lookup_failed(what, answer, path)


def lookup_failed(what: str, error: Exception, path: str = "gcp:project", fix: str = "") -> Refused:
    message = f"Could not look up {what}: {' '.join(str(error).split())}"
    return refuse("cloud-error", path, message, fix or "Nothing was changed; see docs/gcp.md.")
