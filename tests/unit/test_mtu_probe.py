"""What the MTU probe makes of a gateway that echoes only up to some size. Nothing is sent."""

import pytest
from support.plans import plan_of
from support.steps import step_of

from bootstrap.probes import mtu_probe

ON_AWS = "machine={cloud: aws, gpu: T4, zones: us-east-1}"


@pytest.fixture
def check(monkeypatch):
    def check(largest_echo, *overrides):
        answers = {"route": [{"dev": "eth0", "gateway": "192.0.2.1"}], "link": [{"ifname": "eth0", "mtu": 8896}]}
        monkeypatch.setattr(mtu_probe, "ip", lambda what, *_: answers[what])
        monkeypatch.setattr(mtu_probe, "echoes", lambda _, size: size <= largest_echo)
        monkeypatch.setattr(mtu_probe, "mirrors", lambda: ["http://mirror.test"])
        monkeypatch.setattr(mtu_probe, "tcp_size", lambda _: 1500)
        parameters = step_of(plan_of("network.mtu=8896", *overrides), "verify").parameters
        return mtu_probe.check(*(parameters[name] for name in ("MTU", "GATEWAY_ECHOES") if name in parameters))

    return check


def test_on_aws_a_gateway_that_echoes_no_jumbo_frame_proves_nothing(check):
    status, detail = check(1500, ON_AWS)
    assert (status, "echoes 1500 bytes but not 8896" in detail) == ("not verified", True)
    assert check(9001, ON_AWS)[0] == "passed"


@pytest.mark.parametrize(("largest_echo", "overrides"), [(1500, []), (1400, [ON_AWS])], ids=["elsewhere", "smaller"])
def test_otherwise_it_is_a_fault(check, largest_echo, overrides):
    with pytest.raises(mtu_probe.Fault, match="none of 8896 bytes"):
        check(largest_echo, *overrides)
