"""`gpurig offers`: lists machines by price."""


def offers() -> None:
    """List the machines of both clouds by price."""
    raise NotImplementedError
