"""Which key is pinned when the guest publishes two, and how often Google is asked."""

import asyncio
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest
from support.shipped import declare_stack

from gpurig.rehearsal.gcp_attributes import AGENT_SECONDS, FirstBoot
from gpurig.testing import GcpMocks

AGENTS_KEY = "ssh-ed25519 AAAAagent"
BEHIND_A_JUMP_HOST = ("network={subnet: lab, publicAddress: false, jumpHost: bastion, sshFrom: 10.8.0.4}",)


@dataclass
class Booting(GcpMocks):
    """Its clock moves only while the program sleeps."""

    created: str | None = None
    second: float = 0
    sshd_from: float = AGENT_SECONDS + 2
    boot: FirstBoot = field(default_factory=FirstBoot)

    def call(self, args):
        self.offered = AGENTS_KEY if self.second >= self.sshd_from else None
        if args.token.endswith("getInstanceGuestAttributes"):
            key = self.boot.read(self.second, AGENTS_KEY)
            self.attributes = [[dict(zip(("key", "value"), key.split(), strict=True))] if key else []]
        return super().call(args)


@pytest.fixture
def declare(monkeypatch):
    sleep = asyncio.sleep

    def declare(cloud, *overrides):
        async def pass_time(seconds):
            cloud.second = getattr(cloud, "second", 0) + seconds
            await sleep(0)

        monkeypatch.setattr(asyncio, "sleep", pass_time)
        return declare_stack(cloud, "gcp:project=test", *overrides)

    return declare


def questions(cloud):
    return sum(function == "getInstanceGuestAttributes" for function, _ in cloud.asked)


@pytest.mark.parametrize("second", [0, 12, 36])
@pytest.mark.parametrize("overrides", [(), BEHIND_A_JUMP_HOST])
def test_the_key_that_replaces_cloud_inits_is_pinned(declare, second, overrides):
    assert declare(Booting(second=second), *overrides).inputs("host-key")["stdin"] == AGENTS_KEY


def test_the_wait_ends_as_soon_as_sshd_offers_the_published_key(declare):
    cloud = Booting()
    declare(cloud)
    assert cloud.sshd_from <= cloud.second <= cloud.sshd_from + 6


def test_a_port_that_is_blocked_is_left_for_the_steps_to_report(declare):
    assert declare(Booting(sshd_from=float("inf"))).inputs("host-key")["stdin"] == AGENTS_KEY


def test_questions_leave_room_for_the_guests_six_writes(declare):
    cloud = Booting(second=-100)
    declare(cloud)
    reads = cloud.boot.reads
    assert max(sum(start <= second < start + 60 for second in reads) for start in reads) <= 4


@pytest.mark.parametrize(
    ("cloud", "cause"),
    [
        (GcpMocks(attributes=[[]]), "published no Ed25519 host key"),
        (GcpMocks(offered="ssh-ed25519 AAAAother"), "is not the one that it has published"),
    ],
)
def test_without_a_key_that_google_vouches_for_the_pin_fails_and_stores_nothing(declare, cloud, cause):
    cloud.created = datetime.now(UTC).isoformat()
    pin = declare(cloud).inputs("host-key")
    assert pin["stdin"] == ""
    assert cause in pin["interpreter"][-1] and pin["create"]


def test_an_older_vm_is_asked_once_and_a_stored_key_outweighs_the_answer(declare):
    cloud = GcpMocks(attributes=[[]], created="2026-01-01T04:00:00.000-08:00")
    resource = declare(cloud).resources["host-key"]
    assert questions(cloud) == 1
    assert {"stdin", "create", "interpreter"} <= set(resource.ignore_changes)
