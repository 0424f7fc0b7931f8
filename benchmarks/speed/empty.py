"""Steps that do nothing, and the variables by which the benchmark steers its Pulumi program."""

from gpurig.plan import Step

EMPTY_STEPS, PEAK_FILE = "BENCHMARK_EMPTY_STEPS", "BENCHMARK_PEAK_FILE"
# The guest was booted before the clock started, and counts as one that this update creates.
AS_NEW = "BENCHMARK_AS_NEW"
_SCRIPT = "steps/user.sh"


def empty_steps(count: int) -> tuple[Step, ...]:
    """Each after the one before."""
    names, texts = [f"empty-{index}" for index in range(count)], {_SCRIPT: "source lib/common.sh\n"}
    return tuple(
        Step(name, 1, after=tuple(names[:index][-1:]), script=_SCRIPT, texts=texts, reuse_result=False)
        for index, name in enumerate(names)
    )
