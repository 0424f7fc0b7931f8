"""The program that tells `gpurig` what a stack has in the account now."""

import pulumi

from gpurig.base.problems import Refused
from gpurig.plan.program_inputs import Search, facts_text

from ...deployment import this_stack
from ..lookup import look_in


def main() -> None:
    search = Search(**pulumi.Config("gpurig").require_object("search"))
    try:
        facts = look_in(this_stack(), search.places, search.subnet, search.machine_type, search.everywhere)
    except Refused as refused:
        raise pulumi.RunError(refused.handed_over()) from None
    pulumi.export("facts", facts_text(facts))
