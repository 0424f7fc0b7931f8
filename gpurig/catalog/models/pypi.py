"""What Python packages and their installer leave unsaid."""

from gpurig.catalog.models.base import Sourced


class Pypi(Sourced):
    # By a package's name, the limits that it needs and does not declare.
    undeclared: dict[str, list[str]]
    torch_index: str
    # PyTorch's variants that the pinned uv has no `--torch-backend` for.
    unknown_to_uv: list[str]
