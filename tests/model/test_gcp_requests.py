"""Whole commands on the real engine, where the program takes the provider for Google's and lists over HTTP."""

import pytest
from support.cloud_servers import serving
from support.gcp_lists import Lists, zones_answer

from gpurig.rehearsal.gcp import GcpStandIn

pytestmark = [pytest.mark.more, pytest.mark.slow]
TOKEN = "token-of-the-deployer"


def as_google(own, token, arguments, invoke=GcpStandIn.invoke):
    return zones_answer(token.rpartition(":")[2], arguments) or invoke(own, token, arguments)


def test_each_command_makes_few_requests_and_a_lost_disk_is_found(world, monkeypatch):
    project, counts = world.project("ours", True), {}

    def held():
        return [(kind, name, zone) for *_, zone, kind, name in (one.split("/") for one in world.cloud.ids("zones/"))]

    def count(title, run, *arguments):
        google.requests.clear()
        result = run(*arguments).ok()
        lookups = [call for call in result.calls if call.operation == "invoke" and "GuestAttributes" not in str(call)]
        counts[title] = len(google.requests) + sum("gcp:" in str(call) for call in lookups)
        assert TOKEN not in result.output + str(project.states())

    monkeypatch.setattr(GcpStandIn, "invoke", as_google)
    with serving() as google:
        Lists(held).serve(google)
        project.environment |= {"GOOGLE_OAUTH_ACCESS_TOKEN": TOKEN, "GOOGLE_COMPUTE_CUSTOM_ENDPOINT": google.url}
        project.write("train", machine={"zones": ["europe-west4-b"]}, disks={"data": "10GB"})
        project.pulumi("stack", "init", "train").ok()
        count("first preview", project.pulumi, "preview", "--stack", "train", "--debug", "--logtostderr", "-v=9")
        assert {one.headers["authorization"] for one in google.requests} == {f"Bearer {TOKEN}"}
        count("first up", project.gpurig, "up", "train", "--yes")
        count("existing VM", project.pulumi, "preview", "--stack", "train")
        count("status", project.gpurig, "status", "train")
        count("down", project.gpurig, "down", "train", "--yes")
        count("kept disk", project.pulumi, "preview", "--stack", "train")
        project.lose_state()
        project.write("train", disks={"data": "10GB"})
        count("lost state", project.gpurig, "up", "train", "--yes", "--adopt")
    print(counts)
    assert {(kind, zone) for kind, _, zone in held()} == {("disks", "europe-west4-b"), ("instances", "europe-west4-b")}
    assert max(counts.values()) <= 30, counts


OWN_PROVIDER = """
import pulumi
import pulumi_gcp as gcp
from gpurig.components import GpuMachine

settings = dict(access_token="explicit", user_project_override=True, compute_custom_endpoint="{url}/own/")
own = pulumi.ResourceOptions(provider=gcp.Provider("own", project="team-b", **settings))
GpuMachine("one", dict(machine=dict(cloud="gcp", gpu="none")), own)
"""


def test_the_engine_tells_every_setting_of_an_explicit_provider(world, monkeypatch):
    project = world.project("ours", True)
    monkeypatch.setattr(GcpStandIn, "invoke", as_google)
    with serving() as google:
        Lists(list).serve(google)
        project.environment |= {"GOOGLE_OAUTH_ACCESS_TOKEN": TOKEN, "GOOGLE_COMPUTE_CUSTOM_ENDPOINT": google.url}
        (project.folder / "__main__.py").write_text(OWN_PROVIDER.format(url=google.url))
        project.pulumi("stack", "init", "dev").ok()
        project.pulumi("preview", "--stack", "dev").ok()
    assert [
        (one.path, one.headers["authorization"], one.headers["x-goog-user-project"]) for one in google.requests
    ] == [(f"/own/projects/team-b/aggregated/{kind}", "Bearer explicit", "team-b") for kind in ("disks", "instances")]
