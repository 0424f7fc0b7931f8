"""The provider's functions, many at a time. Its typed ones block, and a search of every zone would take minutes."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import pulumi

from gpurig.base.problems import Refused, refuse

from ..pulumi_internals import wait_for

Answer = dict[str, Any]
_AT_ONCE = 32


@cache
def _sdk_version(package: str) -> str:
    return version(f"pulumi-{package}")


async def ask(function: str, question: Mapping[str, str]) -> Answer | Exception:
    """The answer of a Compute function such as getDisk, or its failure."""
    return await ask_provider(f"gcp:compute/{function}:{function}", question)


async def ask_provider(token: str, question: Mapping[str, Any]) -> Answer | Exception:
    # With the SDK's version, the engine picks the provider that the resources use.
    options = pulumi.InvokeOptions(version=_sdk_version(token.partition(":")[0]))
    try:
        return dict(await pulumi.runtime.invoke_async(token, question, options))
    except Exception as error:  # the SDK raises nothing narrower
        return error


def ask_each(function: str, questions: Iterable[Mapping[str, str]]) -> list[Answer | Exception]:
    """In the order of the questions."""

    async def in_turn(question: Mapping[str, str], turn: asyncio.Semaphore) -> Answer | Exception:
        async with turn:
            return await ask(function, question)

    async def ask_all() -> list[Answer | Exception]:
        turn = asyncio.Semaphore(_AT_ONCE)
        return await asyncio.gather(*(in_turn(question, turn) for question in questions))

    # What the SDK's own blocking functions wait with.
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
    raise failed(what, answer, path)


def failed(what: str, error: Exception, path: str = "gcp:project", fix: str = "") -> Refused:
    message = f"Could not look up {what}: {' '.join(str(error).split())}"
    return refuse(path, message, fix or "Nothing was changed; see docs/gcp.md.")
