"""Runs a program on mocks as Pulumi's language host would. It holds this package's every use of a private API."""

import asyncio
import logging
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pulumi
from google.protobuf.json_format import MessageToDict
from pulumi.runtime.mocks import MockEngine, MockMonitor
from pulumi.runtime.settings import Settings, configure
from pulumi.runtime.stack import run_in_stack

from gpurig.state.backend import SELF_MANAGED
from gpurig.testing.config import Config


@dataclass(frozen=True)
class Program:
    main: Callable[[], Any] | Path
    # Its working folder.
    folder: Path
    project: str
    stack: str
    config: Config
    preview: bool
    environment: Mapping[str, str]


@dataclass
class Recording:
    """What a program told the engine, in the JSON form of Pulumi's protocol."""

    # By URN, in the order of registration. A component's has its `outputs` too.
    requests: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    # The program's own objects for its components, by URN.
    components: dict[str, pulumi.Resource] = field(default_factory=dict)


class _Monitor(MockMonitor):
    """Records the requests, since the mocks' own callback sees no options."""

    def __init__(self, mocks: pulumi.runtime.Mocks, recording: Recording) -> None:
        super().__init__(mocks)
        self._recording = recording

    def RegisterResource(self, request: Any) -> Any:
        response = super().RegisterResource(request)  # type: ignore[no-untyped-call]
        self._recording.requests[response.urn] = MessageToDict(request)
        return response

    def RegisterResourceOutputs(self, request: Any) -> Any:
        self._recording.requests[request.urn]["outputs"] = MessageToDict(request.outputs)
        return super().RegisterResourceOutputs(request)  # type: ignore[no-untyped-call]


class _Log(logging.Handler):
    def __init__(self, recording: Recording) -> None:
        super().__init__(logging.WARNING)
        self._recording = recording

    def emit(self, record: logging.LogRecord) -> None:
        kept = self._recording.warnings if record.levelno == logging.WARNING else self._recording.errors
        kept.append(record.getMessage())


async def record(program: Program, mocks: pulumi.runtime.Mocks) -> Recording:
    """Runs the program. Pulumi keeps its settings in context variables, so this needs a context of its own."""
    recording, logger = Recording(), logging.Logger(__name__)
    logger.addHandler(_Log(recording))
    monitor, engine = _Monitor(mocks, recording), MockEngine(logger)
    where = {"organization": SELF_MANAGED, "root_directory": str(program.folder)}
    configure(Settings(program.project, program.stack, monitor, engine, None, program.preview, None, **where))
    pulumi.runtime.set_all_config(program.config.texts, program.config.secret_keys)
    made: list[pulumi.Resource] = []

    def main() -> Any:
        pulumi.runtime.register_stack_transformation(lambda args: made.append(args.resource))
        return (
            runpy.run_path(str(program.main), run_name="__main__") if isinstance(program.main, Path) else program.main()
        )

    # After a failure, asyncio would report the same error once more for each output that depended on it.
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    await run_in_stack(main)
    for resource in made:
        if isinstance(resource, pulumi.ComponentResource):
            recording.components[str(await resource.urn.future())] = resource
    return recording
