"""Whether the account has room for a plan."""

from collections.abc import Iterable

from gpurig.cloud_apis.calls import Settings
from gpurig.cloud_apis.needs import Need, cpus_of, held_by, needs_of
from gpurig.cloud_apis.verdict import Reader, Verdict
from gpurig.found import Facts
from gpurig.gcp_provider import gcp_setting
from gpurig.plan import Plan
from gpurig.problems import Problem


def check_quota(
    plan: Plan, settings: Settings, facts: Facts, made: Iterable[Need] = (), subject: str = "The machine"
) -> list[Problem]:
    """An error for each quota that is too small, and a warning for what cannot be read.

    `made` is what the stack holds besides what `facts` show.
    """
    machine = plan.machine
    if plan.rehearsal or machine.cloud not in ("gcp", "aws"):
        return []
    reader: Reader
    # Each stack imports its own cloud's client alone.
    if machine.cloud == "aws":
        from gpurig.cloud_apis.aws import Amazon
        from gpurig.cloud_apis.aws_quota import AwsQuota

        reader = AwsQuota(Amazon(settings, str(machine.region)))
    elif project := facts.project or gcp_setting("project", settings.get("gcp:project")):
        from gpurig.cloud_apis.gcp import Google
        from gpurig.cloud_apis.gcp_quota import GcpQuota

        reader = GcpQuota(Google(settings, project))
    else:
        return [Problem("warning", "gcp:project", "Quota was not checked, since no project is set.", "")]
    problems = Verdict(reader, [*held_by(plan, facts), *made], subject).on(needs_of(plan))
    if not cpus_of(machine.cloud, str(machine.type)):
        message = f"Quota was not checked for the vCPUs of {machine.type}, whose number is not known."
        problems.append(Problem("warning", "machine.type", message, ""))
    return problems
