"""The host key that a VM's guest attributes hold during its first boot, as on Ubuntu."""

from dataclasses import dataclass, field

# When each makes three keys and publishes them, the Ed25519 one last. Google's agent overwrites cloud-init's.
CLOUD_INIT_SECONDS = 35
AGENT_SECONDS = 62
CLOUD_INITS_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
_KEYS = 3
_QUERIES_A_MINUTE = 10


@dataclass
class FirstBoot:
    """Reads and writes share one limit. A write beyond it is dropped, and the guest does not try again."""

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
