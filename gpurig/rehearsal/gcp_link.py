"""A stand-in VM has a loopback address, by which this machine reaches it. Its peers need one on their own link."""


def link_address(loopback: str) -> str:
    return f"10.77.0.{loopback.rpartition('.')[2]}"
