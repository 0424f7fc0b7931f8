"""Maps a typed name of a GPU, system or package to the catalog's name. An unknown name is only normalised."""

import re

from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries, library_of


def _key(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def gpu_name(text: str) -> str:
    bare = re.sub(r"^(?:nvidia|tesla|geforce|grid|[ _-])++|[ _-]?(sxm\d?|pcie|hbm\de?)", "", text.strip().lower())
    for name, gpu in catalog().gpus.items():
        if _key(bare) in map(_key, (name, *gpu.aliases)):
            return name
    return bare.upper()


def os_name(text: str) -> str:
    typed = bare = re.sub(r"[ _-]?(lts|amd64)", "", text.strip().lower())
    while 0 < len(bare) < 100:
        for name, system in catalog().os.items():
            if _key(bare) in map(_key, (name, *system.aliases)):
                return name
        # Try again without the last part, for a point release such as 22.04.3.
        bare = bare.rpartition(".")[0]
    return typed


def framework_name(text: str) -> str:
    typed = text.strip().lower()
    return next((name for name, known in catalog().frameworks.items() if typed in known.aliases), typed)


def software_name(text: str) -> tuple[str, str | None]:
    """Returns the name of a framework or library, and the CUDA version that the typed name implies."""
    name = framework_name(text)
    if name in catalog().frameworks:
        return name, None
    titled = (key for key, library in libraries().items() if _key(name) in (_key(key), _key(library.title)))
    return library_of(re.sub(r"[-_.]+", "-", name)) or (next(titled, name), None)
