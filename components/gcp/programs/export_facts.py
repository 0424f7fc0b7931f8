"""The program that tells `gpurig` what a stack has in the project now."""

import pulumi

from gpurig.base.problems import Refused
from gpurig.clouds.gcp.resources import NO_PROJECT
from gpurig.plan.program_inputs import Search, facts_text

from ...deployment import this_stack
from .. import lookup


def main() -> None:
    search, project = Search(**pulumi.Config("gpurig").require_object("search")), lookup.configured("project")
    if project is None:
        raise pulumi.RunError(Refused([NO_PROJECT]).handed_over())
    try:
        facts = lookup.look_up(
            this_stack(), search.places, project, search.subnet, search.everywhere, search.nodes, search.every_node
        )
    except Refused as refused:
        raise pulumi.RunError(refused.handed_over()) from None
    pulumi.export("facts", facts_text(facts))
