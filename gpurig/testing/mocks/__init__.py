"""What Pulumi's providers answer in a test."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi

from gpurig.testing.mocks.aws import AwsMocks
from gpurig.testing.mocks.commands import Answer, CommandMocks
from gpurig.testing.mocks.gcp import GcpMocks, is_key_scan


@dataclass(kw_only=True)
class Mocks(CommandMocks):
    """Empty accounts on GCP and AWS, and whatever the test supplies for the program's own resources."""

    # What a provider would compute for a resource, by the resource's name or its full type.
    outputs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # What a provider's function returns, by its token, such as aws:index/getCallerIdentity:getCallerIdentity.
    answers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    gcp: GcpMocks = field(default_factory=GcpMocks)
    aws: AwsMocks = field(default_factory=AwsMocks)

    def new_resource(self, args: pulumi.runtime.MockResourceArgs) -> tuple[str | None, dict[str, Any]]:
        resource_id, outputs = self._provider(args.typ).new_resource(args)
        given = {**self.outputs.get(args.typ, {}), **self.outputs.get(args.name, {})}
        return given.pop("id", resource_id), outputs | given

    def call(self, args: pulumi.runtime.MockCallArgs) -> Answer:
        if args.token in self.answers:
            return dict(self.answers[args.token])
        return (self.gcp if is_key_scan(args) else self._provider(args.token)).call(args)

    def _provider(self, token: str) -> CommandMocks:
        clouds: dict[str, CommandMocks] = {"gcp": self.gcp, "aws": self.aws}
        return clouds.get(token.partition(":")[0], CommandMocks())
