"""Reads the files that a stack names. They are read with the stack file, so that planning does no I/O."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator, ValidationInfo

from gpurig.spec.values import TEXT, Invalid

# A file is sent in a step's input, which Pulumi keeps in the state.
MAX_BYTES = 1_000_000


class TextFile(NamedTuple):
    name: str
    # Keeps the file's original line endings.
    text: str

    @property
    def unix_text(self) -> str:
        return self.text.replace("\r\n", "\n")


def folders_of(info: ValidationInfo) -> list[Path]:
    """Returns the stack file's folder and the Pulumi project's."""
    return list((info.context or {}).get("folders", [Path()]))


def locate(value: Any, folders: list[Path]) -> Path:
    """Returns the path of a file in the first of these folders that has it."""
    if not isinstance(value, str) or "\0" in value or len(value) > 1000:
        raise Invalid("This is not a path.", "Write one such as requirements.txt.")
    for folder in folders:
        try:
            if (path := folder / Path(value.strip().replace("\\", "/")).expanduser()).exists():
                return path
        except (OSError, RuntimeError):
            continue
    raise Invalid(
        f"There is no {value} in {' or '.join(dict.fromkeys(map(str, folders)))}.", "Fix the path.", "not-found"
    )


def read_text(path: Path, name: str, limit: int = MAX_BYTES) -> str:
    if not path.is_file():
        raise Invalid(f"{name} is not a file.", "Fix the path.")
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise Invalid(f"Cannot read {name}: {error.strerror}.", "Check its permissions.", "bad-file") from None
    if len(data) > limit:
        raise Invalid(f"{name} is over {limit // 10**6} MB.", "Check that it is the right file.", "too-large")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Invalid(f"{name} is not UTF-8 text.", "Save it as UTF-8.", "bad-file")
    return text


def _text_file(value: Any, info: ValidationInfo) -> TextFile:
    path = locate(value, folders_of(info))
    return TextFile(path.name, read_text(path, value))


File = Annotated[TextFile, PlainValidator(_text_file), TEXT]
