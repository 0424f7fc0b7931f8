"""Import packages by their names on the index: imports.py NAME...

It prints one line for each package as it goes, so that a crash shows which one caused it. NAME? may be absent.
"""

import importlib
import re
import sys
from typing import List

NO_API = {"tests", "test", "testing", "docs", "doc", "examples", "example", "benchmarks", "scripts", "setup", "build"}


def modules_of(name: str) -> List[str]:
    """Returns the modules that a package installs, with the likeliest first. A namespace stands for what is in it."""
    from importlib import metadata

    found = set()
    for file in metadata.distribution(name).files or ():
        if file.name == "__init__.py":
            found.add(file.parts[:-1])
        elif len(file.parts) == 1 and file.suffix in (".py", ".so"):
            found.add((file.name.partition(".")[0],))
    outermost = (parts for parts in found if not any(parts[:end] in found for end in range(1, len(parts))))
    public = (
        parts for parts in outermost if parts and all(part.isidentifier() for part in parts) and parts[0][0] != "_"
    )
    plain = re.sub(r"[\W_]", "", name)
    modules = sorted(
        (".".join(parts) for parts in public if parts[0] not in NO_API), key=lambda one: (one.count("."), len(one), one)
    )
    return [one for one in modules if re.sub(r"[\W_]", "", one).lower() == plain] or modules[:3]


def outcome(name: str) -> str:
    try:
        modules = modules_of(name.rstrip("?"))
    except ImportError:
        return "skipped" if name.endswith("?") else "failed it is not installed"
    errors = []
    for module in modules:
        try:
            importlib.import_module(module)
            return "imported"
        except BaseException as error:
            errors.append(" ".join(f"{type(error).__name__}: {error}".split())[:300])
    return f"failed {errors[0]}" if errors else "skipped"


if __name__ == "__main__":
    # The probes' own files must not stand in for a package's.
    del sys.path[0]
    names, sys.argv[1:], report = sys.argv[1:], [], sys.stdout
    for name in names:
        print(f"\nimport|{name}|{outcome(name)}", file=report, flush=True)
