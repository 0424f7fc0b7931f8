"""Serves a stand-in to the Pulumi engine over the provider protocol."""

import json
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf import empty_pb2, struct_pb2
from google.protobuf.json_format import MessageToDict, ParseDict
from pulumi.runtime import proto
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc, provider_pb2, provider_pb2_grpc

from gpurig.base.problems import Refused

Properties = dict[str, Any]
_OPTIONS = [("grpc.max_receive_message_length", 400 << 20)]


class ProviderError(Exception):
    """A failure, worded as the real provider words it."""


@dataclass(frozen=True)
class Resource:
    type: str
    name: str
    id: str
    # Shows a temporary status line beside the resource.
    status: Callable[[str], None]


class StandIn(ABC):
    # Whether work under way goes on when the engine is killed, as it does in a cloud.
    finishes_alone = False
    # Whether a diff names each nested value that changes. Pulumi then shows only those.
    has_detailed_diff = False

    def configure(self, config: Properties) -> None:
        self.config = config

    @abstractmethod
    def diff(self, resource: Resource, old_inputs: Properties, inputs: Properties) -> tuple[list[str], list[str]]:
        """Returns the changed keys, and the subset of them that forces a replacement."""

    @abstractmethod
    def create(self, resource: Resource, inputs: Properties) -> tuple[str, Properties]: ...

    @abstractmethod
    def read(self, resource: Resource, inputs: Properties, outputs: Properties) -> tuple[Properties, Properties] | None:
        """Returns the current inputs and outputs, or None if the resource is gone."""

    @abstractmethod
    def update(self, resource: Resource, outputs: Properties, inputs: Properties) -> Properties: ...

    @abstractmethod
    def delete(self, resource: Resource, outputs: Properties) -> None: ...

    def preview_update(self, outputs: Properties, inputs: Properties) -> Properties:
        """Returns the outputs that a preview of an update shows. Any omitted output is unknown to the program."""
        return outputs | inputs

    def invoke(self, token: str, arguments: Properties) -> Properties:
        raise ProviderError(f"the stand-in has no function {token}")


def changed_keys(old: Properties, new: Properties) -> list[str]:
    return sorted(key for key in old.keys() | new.keys() if not key.startswith("__") and old.get(key) != new.get(key))


def _changed_paths(old: Any, new: Any, path: str) -> Iterator[tuple[str, str]]:
    """Yields the path and the kind of each change."""
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changed_paths(old.get(key), new.get(key), f"{path}[{json.dumps(key, ensure_ascii=False)}]")
    elif old != new:
        yield path, "ADD" if old is None else "DELETE" if new is None else "UPDATE"


def _struct(properties: Properties) -> struct_pb2.Struct:
    return ParseDict(properties, struct_pb2.Struct())


@contextmanager
def _reported(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except (ProviderError, Refused) as error:
        context.abort(grpc.StatusCode.UNKNOWN, str(error))


class _Servicer(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, stand_in: StandIn, version: str, engine_address: str) -> None:
        self.stand_in = stand_in
        self.version = version
        self.engine = engine_pb2_grpc.EngineStub(grpc.insecure_channel(engine_address))

    def _resource(self, request: Any) -> Resource:
        def status(line: str) -> None:
            entry = engine_pb2.LogRequest(severity=engine_pb2.INFO, message=line, urn=request.urn, ephemeral=True)
            self.engine.Log(entry)

        _, _, types, name = request.urn.split("::", 3)
        return Resource(types.rpartition("$")[2], name, getattr(request, "id", ""), status)

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return proto.PluginInfo(version=self.version)

    def DiffConfig(self, request: Any, context: Any) -> Any:
        return provider_pb2.DiffResponse()

    def Configure(self, request: Any, context: Any) -> Any:
        with _reported(context):
            self.stand_in.configure(MessageToDict(request.args))
        # The engine then unwraps secrets for us, and marks outputs of the same name secret again.
        return provider_pb2.ConfigureResponse(acceptSecrets=False, supportsPreview=True)

    def Check(self, request: Any, context: Any) -> Any:
        return provider_pb2.CheckResponse(inputs=request.news)

    CheckConfig = Check

    def Diff(self, request: Any, context: Any) -> Any:
        olds, news = MessageToDict(request.old_inputs), MessageToDict(request.news)
        changed, replaces = self.stand_in.diff(self._resource(request), olds, news)
        kind = provider_pb2.DiffResponse.DIFF_SOME if changed else provider_pb2.DiffResponse.DIFF_NONE
        response = provider_pb2.DiffResponse(changes=kind, diffs=changed, replaces=replaces)
        if self.stand_in.has_detailed_diff:
            paths = (found for key in changed for found in _changed_paths(olds.get(key), news.get(key), key))
            details = {path: {"kind": how + "_REPLACE" * (path in replaces)} for path, how in paths}
            ParseDict({"hasDetailedDiff": True, "detailedDiff": details}, response)
        return response

    def Create(self, request: Any, context: Any) -> Any:
        if request.preview:
            return provider_pb2.CreateResponse(properties=request.properties)
        with _reported(context):
            resource_id, outputs = self.stand_in.create(self._resource(request), MessageToDict(request.properties))
        return provider_pb2.CreateResponse(id=resource_id, properties=_struct(outputs))

    def Read(self, request: Any, context: Any) -> Any:
        inputs, outputs = MessageToDict(request.inputs), MessageToDict(request.properties)
        with _reported(context):
            found = self.stand_in.read(self._resource(request), inputs, outputs)
        if found is None:
            return provider_pb2.ReadResponse()
        return provider_pb2.ReadResponse(id=request.id, inputs=_struct(found[0]), properties=_struct(found[1]))

    def Update(self, request: Any, context: Any) -> Any:
        olds, news = MessageToDict(request.olds), MessageToDict(request.news)
        if request.preview:
            return provider_pb2.UpdateResponse(properties=_struct(self.stand_in.preview_update(olds, news)))
        with _reported(context):
            outputs = self.stand_in.update(self._resource(request), olds, news)
        return provider_pb2.UpdateResponse(properties=_struct(outputs))

    def Delete(self, request: Any, context: Any) -> Any:
        with _reported(context):
            self.stand_in.delete(self._resource(request), MessageToDict(request.properties))
        return empty_pb2.Empty()

    def Invoke(self, request: Any, context: Any) -> Any:
        with _reported(context):
            result = self.stand_in.invoke(request.tok, MessageToDict(request.args))
        return ParseDict({"return": result}, provider_pb2.InvokeResponse())

    def Cancel(self, request: Any, context: Any) -> Any:
        return empty_pb2.Empty()


@contextmanager
def listening(stand_in: StandIn, version: str, engine_address: str) -> Iterator[int]:
    """Runs the gRPC server, and yields its port."""
    workers = ThreadPoolExecutor(32)
    server = grpc.server(workers, options=_OPTIONS)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(_Servicer(stand_in, version, engine_address), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield port
    server.stop(0)
    workers.shutdown(wait=stand_in.finishes_alone)


def serve(stand_in: StandIn, version: str, engine_address: str) -> None:
    with listening(stand_in, version, engine_address) as port:
        print(port, flush=True)
        # A killed engine cannot stop its plugins.
        engine = os.getppid()
        while os.getppid() == engine:
            time.sleep(0.2)
    os._exit(0)
