"""Orders steps that name each other. The order of a stack file's keys does not survive Pulumi, so it plays no part."""

from gpurig.base.problems import refuse
from gpurig.plan import Step


def in_order(steps: list[Step], path: str) -> list[Step]:
    waiting = {step.name: step for step in sorted(steps, key=lambda step: step.name)}

    def awaited(step: Step) -> list[str]:
        return [name for name in (*step.after, *step.built_on) if name in waiting]

    ordered = []
    while waiting:
        trail = [next(iter(waiting))]
        while earlier := awaited(waiting[trail[-1]]):
            if earlier[0] in trail:
                cycle = " after ".join([*trail[trail.index(earlier[0]) :], earlier[0]])
                raise refuse("invalid-value", path, f"These wait for each other: {cycle}.", "Break the circle.")
            trail.append(earlier[0])
        ordered.append(waiting.pop(trail[-1]))
    return ordered
