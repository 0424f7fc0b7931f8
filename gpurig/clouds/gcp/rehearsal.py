"""What the program must know about a stand-in VM."""

# How much faster than a real one it goes through its first boot.
CLOCK_SPEED = 100


def link_address(loopback: str) -> str:
    """This machine reaches it on loopback. Its peers need an address on their own link."""
    return f"10.77.0.{loopback.rpartition('.')[2]}"
