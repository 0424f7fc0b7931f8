"""What the program must know about a stand-in provider and its VMs."""

# How many times faster than a real VM a stand-in goes through its first boot.
CLOCK_SPEED = 100
# Not a field of the real provider. A stand-in adds it to its answer to getRegions, with the pages of each aggregated
# list, so that a rehearsal never asks Google for them.
STAND_IN_LISTS = "standInLists"


def link_address(loopback: str) -> str:
    """Returns the address at which peers reach the stand-in VM that this computer reaches on `loopback`."""
    return f"10.77.0.{loopback.rpartition('.')[2]}"
