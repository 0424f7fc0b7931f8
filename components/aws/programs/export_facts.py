"""The program that tells `gpurig` what a stack has in the account now."""

import pulumi

from gpurig.plan.program_inputs import Search, facts_to_json

from ...deployment import this_stack
from ...errors import reporting_refusals
from ..lookup import look_in


def main() -> None:
    search = Search(**pulumi.Config("gpurig").require_object("search"))
    with reporting_refusals():
        facts = look_in(this_stack(), search.places, search.subnet, search.machine_type, search.everywhere)
    pulumi.export("facts", facts_to_json(facts))
