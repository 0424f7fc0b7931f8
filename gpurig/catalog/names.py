"""Maps a typed name of a GPU, system or framework to the catalog's name. An unknown name is only normalised."""

import re

from gpurig.catalog import catalog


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
