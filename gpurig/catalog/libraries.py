"""Facts about the libraries that run on PyTorch or on a CUDA toolkit. Only a request that names one loads them."""

from collections.abc import Mapping
from functools import cache

from gpurig.catalog import TABLES, read_toml
from gpurig.catalog.models.libraries import Library


@cache
def libraries() -> Mapping[str, Library]:
    return {name: Library.model_validate(entry) for name, entry in read_toml(TABLES / "libraries.toml").items()}


def library_of(package: str) -> tuple[str, str | None] | None:
    """Returns the library that a normalized PyPI name belongs to, and the CUDA version that the name implies."""
    found = (name for name, library in libraries().items() if package == name or package in library.packages)
    name = next(found, None)
    return (name, libraries()[name].packages.get(package)) if name else None
