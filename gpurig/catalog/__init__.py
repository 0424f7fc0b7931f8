"""Facts about GPUs, clouds and software. Each entry names its sources; sources.toml dates them."""

from functools import cache
from pathlib import Path
from typing import Any

import tomli

from gpurig.catalog.models import Catalog

TABLES = Path(__file__).with_name("tables")


def read_toml(path: Path) -> dict[str, Any]:
    return tomli.loads(path.read_text(encoding="utf-8"))


@cache
def catalog() -> Catalog:
    tables: dict[str, Any] = {}
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        tables |= read_toml(path)
    return Catalog.model_validate(tables)
