"""Parses the kinds of value in a stack file, in the forms that people type."""

import base64
import ipaddress
import math
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BeforeValidator, PlainValidator, WithJsonSchema

from gpurig.base.problems import Code

# A word processor's quotes, which YAML treats as part of the text.
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d"
MAX_REQUIREMENT_LENGTH, MAX_REQUIREMENTS = 1000, 2000
_GB_PER_UNIT = {"": 1.0, "m": 1 / 1024, "g": 1.0, "t": 1024.0}
_SECONDS = {"d|days?": 86400, "h|hrs?|hours?": 3600, "m|mins?|minutes?": 60, "s|secs?|seconds?": 1}
_DURATION = re.compile("".join(rf"(?:([0-9]{{1,5}}(?:\.[0-9]{{1,9}})?) *(?:{unit}) *)?" for unit in _SECONDS))


class Unquoted(str):
    """A version that YAML read as a decimal number, which drops trailing zeros: 9.1 may have been 9.10."""


class Invalid(ValueError):
    """Raised for a value that a stack file may not contain. Pydantic passes it on to `parse_spec`."""

    def __init__(self, message: str, fix: str, code: Code = "invalid-value") -> None:
        self.message, self.fix, self.code = shortened(message), fix, code
        super().__init__(self.message)


def shortened(text: str, longest: int = 400) -> str:
    """Returns user text that is safe to quote: long text loses its middle, and control characters are escaped."""
    if len(text) > longest:
        text = f"{text[: longest // 2]}...{text[-longest // 2 :]}"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def url_login_error(fix: str = "Set it with `pulumi config set --secret --path`.") -> ValueError:
    return Invalid("A login in an address would be stored unencrypted in the state.", fix, "insecure")


def scalar_text(value: Any) -> str:
    """Returns the value as it was typed, even if YAML turned it into a boolean or null."""
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def split_requirements(text: str) -> list[str]:
    """Splits at newlines and at commas before a name, but not at commas before < or > or between extras."""
    marked = re.sub(r"(\[[^\[\]\n]*+\])|,(?=\s*+[A-Za-z])", lambda found: found[1] or "\n", text)
    return [part for part in marked.split("\n") if part.strip()]


def strip_curly_quotes(value: Any) -> Any:
    """Returns a word, or a list of words, without the curly quotes around it."""
    if isinstance(value, list):
        return [strip_curly_quotes(item) for item in value]
    found = re.fullmatch(rf"[{_CURLY_QUOTES}]([!-~]+)[{_CURLY_QUOTES}]", value) if isinstance(value, str) else None
    return found[1] if found else value


def _gigabytes(value: Any) -> float:
    found = re.fullmatch(r"(?:(\d{1,3}) *x *)?(\d{1,9}(?:\.\d+)?) *(?:([mgt])i?b?)?", str(value).strip().lower())
    if not found or not (size := int(found[1] or 1) * float(found[2])):
        raise Invalid(f"{value!r} is not a size.", "Write a positive size such as 50GB or 2TB.")
    return size * _GB_PER_UNIT[found[3] or ""]


def parse_version(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # Pulumi passes it to the program as an integer
    # A release candidate is judged as its release; cu126 is PyTorch's way to write CUDA 12.6.
    text = re.sub(r"^v|[-.]?rc\d+$|\.[x*]$", "", str(value).strip().strip(_CURLY_QUOTES).lower())
    text = re.sub(r"^cu(\d+)(\d)$", r"\1.\2", text)
    if text != "latest" and not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6}){0,5}", text):
        raise Invalid(f"{value!r} is not a version.", 'Write it in quotes, such as "12.9", or write latest.')
    return Unquoted(text) if isinstance(value, float) else text


def _ssh_source(value: Any) -> str:
    text = str(value).strip().lower()
    if text == "auto":
        return text
    try:
        return str(ipaddress.IPv4Network(text))
    except ValueError:
        fix = "Write auto, an address such as 203.0.113.7, or a range such as 203.0.113.0/24."
        raise Invalid(f"{value!r} is not an IPv4 address or range.", fix) from None


def _url(value: Any) -> str:
    text = str(value).strip()
    try:
        place = urlsplit(text).netloc if re.fullmatch(r"https?://[!-~]+", text) else ""
    except ValueError:
        place = ""
    if not place:
        raise Invalid("This is not a web address.", "Write one that starts with https:// and has no spaces.")
    if "@" in place:
        raise url_login_error()
    return text.rstrip("/")


def _sha256(value: Any) -> str:
    text = str(value).strip().lower()
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise Invalid(f"{value!r} is not a SHA-256 checksum.", "Write the 64 hexadecimal digits that sha256sum prints.")
    return text


def minutes_in(typed: str) -> int | None:
    """Returns a duration in minutes, rounded up, or None if the text is not a duration. Zero is a valid duration."""
    text = typed.strip().lower()
    found = _DURATION.fullmatch(f"{text}m" if text.isdigit() else text)
    if not text or not found:
        return None
    seconds = sum(float(part or 0) * unit for part, unit in zip(found.groups(), _SECONDS.values(), strict=True))
    return math.ceil(round(seconds) / 60)


def _minutes(value: Any) -> int:
    if not (minutes := minutes_in(str(value))):
        raise Invalid(f"{value!r} is not a duration.", "Write one such as 60m, 2h or 1h30m.")
    return minutes


def _dollars(value: Any) -> float:
    # A thousands separator needs cents after it, since 1,500 alone may mean one and a half.
    amount = r"[0-9]{1,7}(?:\.[0-9]+)?|[1-9][0-9]{0,2},[0-9]{3}\.[0-9]+"
    pattern = rf"\$? *({amount})(?: *usd)?(?: *(?:/ *|an |per )(?:h|hr|hour))?"
    if not (found := re.fullmatch(pattern, str(value).strip().lower())):
        raise Invalid(f"{value!r} is not an amount of US dollars an hour.", "Write a number such as 5 or 0.75.")
    return float(found[1].replace(",", ""))


def _matching(pattern: str, what: str, fix: str) -> PlainValidator:
    def check(value: Any) -> str:
        if isinstance(value, bool) or not re.fullmatch(pattern, text := str(value).strip()):
            raise Invalid(f"{value!r} is not {what}.", fix)
        return text

    return PlainValidator(check)


def _public_key(value: Any) -> str:
    """Returns the key from a .pub, known_hosts or ssh-keyscan line. Errors never quote it, as it may be private."""
    text = " ".join(str(value).split())
    fix = "Paste one line of a .pub file, such as `ssh-ed25519 AAAA...`."
    if "PRIVATE KEY" in text:
        raise Invalid("This is a private key, which must not be in a stack file.", fix, "insecure")
    found = re.fullmatch(r"([^\s=\"]+ )?((?:ssh|ecdsa|sk)-[\w@.-]+) ([A-Za-z0-9+/]{40,4000}={0,2})(?: (.*))?", text)
    if not found or " AAAA" in f" {found[4]}":
        raise Invalid("This is not one public key without options.", fix)
    if found[1] and re.match(r"restrict|no-|cert-authority|@", found[1]):
        raise Invalid("Options before a key are not supported.", fix)
    if not _is_complete_key(found[3], found[2]):
        raise Invalid("This key is cut short or mistyped.", fix)
    return f"{found[2]} {found[3]}"


def _is_complete_key(encoded: str, kind: str) -> bool:
    """Returns whether the data is a complete key: length-prefixed fields, of which the first is the key's type."""
    rest, fields = base64.b64decode(encoded) if len(encoded) % 4 == 0 else b"", []
    while len(rest) >= 4 and (end := 4 + int.from_bytes(rest[:4])) <= len(rest):
        fields.append(rest[4:end])
        rest = rest[end:]
    return not rest and len(fields) > 1 and fields[0] == kind.encode()


def _labels(value: Any) -> dict[str, str]:
    if not isinstance(value, dict) or any(isinstance(item, dict | list) for item in value.values()):
        raise Invalid(f"{value!r} is not a set of labels.", "Write {team: vision, stage: dev}.")
    labels = {str(key): scalar_text(item) for key, item in value.items()}
    if any(len(key + text) > 1000 for key, text in labels.items()):
        raise Invalid("A label is over 1000 characters long.", "Check what was pasted there.", "too-large")
    return labels


def _lowercase(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    """Returns the value as a list. YAML reads `a, b` without brackets as one string."""
    if isinstance(value, str) and "\n" not in value:
        return value.split(",")
    return value if isinstance(value, list | tuple) else [value]


def _lines(value: Any) -> Any:
    """Returns the keys in a pasted authorized_keys file, or a single key as a list."""
    if isinstance(value, str) and "PRIVATE KEY" not in value:
        return [line for line in value.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    return value if isinstance(value, list | tuple) else [value]


TEXT = WithJsonSchema({"type": "string"})
_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]})
AnyCase = BeforeValidator(_lowercase)
OneOrMany = BeforeValidator(_listed)
OneOrManyLines = BeforeValidator(_lines)
Word = Annotated[str, AnyCase]
Gigabytes = Annotated[float, PlainValidator(_gigabytes), _TEXT_OR_NUMBER]
WholeGigabytes = Annotated[int, PlainValidator(lambda value: math.ceil(_gigabytes(value))), _TEXT_OR_NUMBER]
Version = Annotated[str, PlainValidator(parse_version), _TEXT_OR_NUMBER]
Minutes = Annotated[int, PlainValidator(_minutes), _TEXT_OR_NUMBER]
Dollars = Annotated[float, PlainValidator(_dollars), _TEXT_OR_NUMBER]
SshSource = Annotated[str, PlainValidator(_ssh_source), TEXT]
Url = Annotated[str, PlainValidator(_url), TEXT]
PublicKey = Annotated[str, PlainValidator(_public_key), TEXT]
Labels = Annotated[dict[str, str], PlainValidator(_labels), WithJsonSchema({"type": "object"})]
# These may not start with a dash, or contain characters that are special to ssh, a shell or a unit file.
_HOST = _matching(r"[A-Za-z0-9_:][A-Za-z0-9_.:-]{0,252}", "a host", "Write a name, an ssh alias or an address.")
_USER = _matching(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}", "a user's name", "Write one such as ada.")
_EMAIL = _matching(r"[A-Za-z0-9][A-Za-z0-9_.+-]*@[A-Za-z0-9.-]+", "an e-mail address", "Write the account's address.")
_ID = _matching(r"[A-Za-z0-9][A-Za-z0-9_+=,.@:/-]{0,254}", "a name or an id", "Copy it from the cloud's console.")
_FOLDER = _matching(
    r"~?(/[A-Za-z0-9_+-][A-Za-z0-9_.@+-]*)+/?", "a plain path", "Start with / or ~/, and use no spaces or `..`."
)
HostName = Annotated[str, _HOST, TEXT]
UserName = Annotated[str, _USER, TEXT]
Email = Annotated[str, _EMAIL, TEXT]
CloudName = Annotated[str, _ID, TEXT]
Folder = Annotated[str, _FOLDER, TEXT]
Sha256 = Annotated[str, PlainValidator(_sha256), TEXT]


def checked_requirement(value: Any) -> str:
    from packaging import requirements  # imported here, since most plans do not need it

    text = str(value).strip()
    if len(text) > MAX_REQUIREMENT_LENGTH:
        message = f"A requirement is over {MAX_REQUIREMENT_LENGTH} characters long."
        raise Invalid(message, "Write one on each line.", "too-large")
    if re.search(r"://[^/\s]*@", text) and "git+ssh://git@" not in text:
        raise url_login_error("Use an address that needs no login.")
    if text.startswith("-"):
        fix = "List packages only. Put options in a file, and name it under `requirements`."
        raise Invalid(f"{text.split()[0]} is an option of pip's, not a package.", fix)
    try:
        requirement = requirements.Requirement(text)
    except (requirements.InvalidRequirement, RecursionError):
        raise Invalid(f"{text!r} is not a requirement.", "Write one such as numpy or transformers>=5.") from None
    if requirement.url:
        fix = "Put it in a file, and name that under `requirements`; or build it under software.builds."
        raise Invalid(f"{requirement.name} would come from an address, which this list does not take.", fix)
    return text


Requirement = Annotated[str, PlainValidator(checked_requirement), TEXT]
