"""The host key that a VM's guest attributes hold during its first boot, as on Ubuntu."""

from dataclasses import dataclass, field

# The second at which each publishes its three host keys, Ed25519 last. Google's agent overwrites cloud-init's keys.
CLOUD_INIT_SECONDS = 35
AGENT_SECONDS = 62
CLOUD_INITS_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
_KEYS = 3
_QUERIES_A_MINUTE = 10


@dataclass
class FirstBoot:
    """Simulates the rate limit that reads and writes share. A write over the limit is dropped, and never retried."""

    reads: list[float] = field(default_factory=list)

    def read(self, second: float, agents_key: str) -> str | None:
        self.reads.append(second)
        if self._is_over_the_limit(second):
            return None
        writes = ((AGENT_SECONDS, agents_key), (CLOUD_INIT_SECONDS, CLOUD_INITS_KEY))
        return next((key for when, key in writes if when <= second and not self._is_over_the_limit(when)), None)

    def _is_over_the_limit(self, second: float) -> bool:
        queries = [*self.reads, *[CLOUD_INIT_SECONDS, AGENT_SECONDS] * _KEYS]
        return sum(second - 60 < when <= second for when in queries) > _QUERIES_A_MINUTE
