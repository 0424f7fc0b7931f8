"""What a change does to a GKE cluster. The planner has said so already."""

from gpurig.base.problems import Problem
from gpurig.review import effects
from gpurig.review.effects import DataChange, MachineChange
from gpurig.review.portrait import moves_away
from gpurig.review.sides import Planned


def changes(base: Planned, head: Planned, problems: list[Problem]) -> tuple[MachineChange, DataChange]:
    """For a stack that was on GKE."""
    announced = " ".join(problem.message for problem in problems if effects.is_announcement(problem))
    if moves_away(base.model_dump(), head.model_dump()):
        announced = "The cloud or the project changes, so the cluster is deleted."
    elif not head.vm["must_replace"]:
        return MachineChange("new nodes" if announced else "keep", announced), DataChange(False, "", "")
    detail = "The disks of its PersistentVolumes stay behind, are still billed, and are unknown to what replaces it."
    return MachineChange("replace", announced), DataChange(True, "Its workloads are lost.", detail)
