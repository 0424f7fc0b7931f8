"""What the program must know about a stand-in VM."""

# How many times faster than a real VM a stand-in goes through its first boot.
CLOCK_SPEED = 100


def link_address(loopback: str) -> str:
    """Returns the address at which peers reach the stand-in VM that this computer reaches on `loopback`."""
    return f"10.77.0.{loopback.rpartition('.')[2]}"
