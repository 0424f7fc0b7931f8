"""The program that tells `gpurig` what a stack has in the project now."""

import pulumi

from gpurig.base.problems import Refused
from gpurig.clouds.gcp.resources import NO_PROJECT
from gpurig.plan.program_inputs import Search, facts_to_json

from ...deployment import this_stack
from ...errors import reporting_refusals
from .. import lookup


def main() -> None:
    search, project = Search(**pulumi.Config("gpurig").require_object("search")), lookup.configured("project")
    with reporting_refusals():
        if project is None:
            raise Refused([NO_PROJECT])
        facts = lookup.look_up(
            this_stack(), search.places, project, search.subnet, search.everywhere, search.nodes, search.every_node
        )
    pulumi.export("facts", facts_to_json(facts))
