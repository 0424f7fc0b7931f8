"""Compares what a plan needs with what an account has."""

from collections.abc import Iterable

from gpurig.base.problems import Problem
from gpurig.clouds import providers
from gpurig.clouds.api_calls import CloudApiError, Settings
from gpurig.clouds.quota import Need, Quota, Reader, Reading, cpus_of, held_by, needs_of
from gpurig.plan import Plan
from gpurig.plan.facts import Facts


class UsageUnknown(CloudApiError):
    """A quota's usage could not be read. Its limit is known, and may be too small by itself."""

    def __init__(self, reason: CloudApiError, limit: float) -> None:
        super().__init__(f"the limit is {limit:.0f}, but its use is not known: {reason}")
        self.limit = limit


class QuotaCheck:
    def __init__(self, reader: Reader, held: Iterable[Need], subject: str = "The machine") -> None:
        self._reader, self._held, self._subject = reader, list(held), subject
        # The names of the quotas that could not be read, by reason.
        self._unread: dict[str, dict[str, None]] = {}

    def on(self, needs: Iterable[Need]) -> list[Problem]:
        problems = [problem for need in needs if (problem := self._shortage(need))]
        for reason, names in self._unread.items():
            message = f"Quota was not checked for {', '.join(names)}: {reason}."
            problems.append(Problem("warning", "not-checked", "machine", message, self._reader.access))
        return problems

    def _shortage(self, need: Need) -> Problem | None:
        quotas, is_sure = self._charged_to(need)
        lacking: list[tuple[Quota, Reading]] = []
        for quota in quotas:
            own = sum(held.amount for held in self._held if quota in self._charged_to(held, quota)[0])
            if need.amount <= own:
                return None
            if reading := self._read(quota, need.optional or bool(lacking) or quota != quotas[-1]):
                others = Reading(reading.limit, max(reading.used - own, 0))
                if others.used + need.amount <= others.limit:
                    return None
                lacking.append((quota, others))
        if not lacking:
            return None
        quota, reading = lacking[0]
        where = f" in {quota.region}" if quota.region else ""
        message = (
            f"{self._subject} needs {need.amount} {need.unit}, but the quota {_name(quota)}{where} "
            f"has a limit of {reading.limit:.0f}, of which {reading.used:.0f} in use."
        )
        if need.preemptible and quota != need.preemptible:
            caveat = "but is 0" if is_sure else "if you have it"
            message += f" {need.preemptible.name} would count instead, {caveat}."
        fix = self._reader.how_to_ask(quota, reading, reading.used + need.amount)
        return Problem("error" if is_sure else "warning", "quota", need.path, message, fix)

    def _charged_to(self, need: Need, among: Quota | None = None) -> tuple[tuple[Quota, ...], bool]:
        """Returns the quotas that count, and whether that is certain. Reads nothing that is irrelevant to `among`."""
        if among and among not in (*need.quotas, need.preemptible):
            return (), True
        if not need.preemptible:
            return need.quotas, True
        if not need.quotas:
            return (need.preemptible,), True
        if (reading := self._read(need.preemptible, optional=False)) is None:
            return need.quotas, False
        return ((need.preemptible,) if reading.limit > 0 else need.quotas), True

    def _read(self, quota: Quota, optional: bool) -> Reading | None:
        try:
            if (reading := self._reader.read(quota)) is None and not optional:
                raise CloudApiError("the cloud does not list it")
        except CloudApiError as error:
            self._unread.setdefault(str(error), {})[_name(quota)] = None
            return Reading(error.limit, 0) if isinstance(error, UsageUnknown) else None
        return reading


def _name(quota: Quota) -> str:
    return f"{quota.name} ({quota.family[1]})" if quota.family else quota.name


def check_quota(
    plan: Plan, settings: Settings, facts: Facts, made: Iterable[Need] = (), subject: str = "The machine"
) -> list[Problem]:
    """Returns an error for each quota that is too small, and a warning for each that cannot be read.

    `made` is what the stack holds besides what `facts` show.
    """
    machine, provider = plan.machine, providers().get(plan.machine.cloud)
    if plan.rehearsal or not (provider and provider.quota()):
        return []
    if not (reader := provider.quota_reader(settings, str(machine.region), facts.project)):
        message = f"Quota was not checked, since no {provider.account_word} is set."
        return [Problem("warning", "not-checked", str(provider.account_key), message)]
    problems = QuotaCheck(reader, [*held_by(plan, facts), *made], subject).on(needs_of(plan))
    if not cpus_of(machine.cloud, str(machine.type)):
        message = f"Quota was not checked for the vCPUs of {machine.type}, whose number is not known."
        problems.append(Problem("warning", "not-checked", "machine.type", message))
    return problems
