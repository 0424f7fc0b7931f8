"""The whole Pulumi program of a gpurig project."""

import gc
import signal

from .program import export, plan_this_stack
from .pulumi_internals import is_mocked
from .rig import Rig


def main() -> None:
    # Under mocks, the process is the test's.
    if not is_mocked():
        # A current Pulumi interrupts the program after a failed step, and Python's own handler would add a traceback.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # A cloud's SDK defines thousands of classes. Garbage collection over them takes a third of its import time.
        gc.set_threshold(100_000)
    plan = plan_this_stack()
    if plan.gke:
        from .gke.cluster import GkeCluster  # other stacks are spared its SDK

        export(GkeCluster(plan))
    else:
        export(Rig(plan))
