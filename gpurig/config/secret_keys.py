"""Defines which keys can hold a secret, and turns a config with secrets into a Spec with markers."""

import base64
import hashlib
import ipaddress
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, TypeAdapter

from gpurig.base.problems import Problem, Refused
from gpurig.base.secret import (
    Place,
    Secret,
    is_gpurig_key,
    is_secure,
    leaves,
    looks_secret,
    marker_of,
    name_of,
    with_leaves,
)
from gpurig.spec import Spec
from gpurig.spec.builds import Build
from gpurig.spec.containers import Fingerprint
from gpurig.spec.mirrors import Mirrors
from gpurig.spec.values import OneOrManyLines, PublicKey, Sha256, SshSource, Url, scalar_text, shortened
from gpurig.spec.variables import as_text, is_name

_BUILD = r"software\.(builds\.[^.]+|frameworks\.[^.]+\.build)"
_VARIABLES = rf"(env|secrets|(steps|services)\.[^.]+\.env|{_BUILD}\.env|software\.docker\.build\.[^.]+\.args)\.[^.]+"
_LOGIN = r"(?<=://)[^/@\s]+@"
_ED25519 = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"
# The planner recognises the layout of an NVIDIA mirror by this suffix, so it stays outside the secret.
_NVIDIA_LAYOUT = "/cuda/repos"


class Kind(NamedTuple):
    # A pattern for the keys, in lower case and without indexes.
    keys: str
    what: str
    # Turns the marker's checksum into a valid placeholder, which replaces the secret while the config is validated.
    stand_in: Callable[[bytes], str]
    # Returns the value as the steps need it, or raises ValueError.
    check: Callable[[str], str]


def _check_as(kind: Any) -> Callable[[str], Any]:
    return lambda text: TypeAdapter(kind).validate_python(text)


def _with_login(check: Callable[[str], Any]) -> Callable[[str], str]:
    """Extends a check to accept a login in the address, which is allowed only in a secret."""

    def checked(text: str) -> str:
        login = re.search(_LOGIN, text)
        return str(check(re.sub(_LOGIN, "", text, count=1))).replace("://", f"://{login[0] if login else ''}", 1)

    return checked


def _address(digest: bytes) -> str:
    return f"https://{digest.hex()}"


_KINDS = (
    Kind(rf"{_VARIABLES}|machine\.labels\..+|{_BUILD}\.answers", "text of up to 100 kB", bytes.hex, as_text),
    Kind(
        rf"steps\.[^.]+(\.run)?|{_BUILD}\.(configure|command)",
        "text",
        bytes.hex,
        lambda text: as_text(text).replace("\r\n", "\n"),
    ),
    Kind(
        r"mirrors\.(pypi|pytorch|conda|hex|github|nvidia|docker|containertoolkit)|software\.(driver|cuda)\.url",
        "a web address",
        _address,
        _with_login(_check_as(Url)),
    ),
    Kind(
        rf"{_BUILD}\.repository",
        "an https:// address or a full path",
        _address,
        _with_login(lambda text: Build(repository=text).repository),
    ),
    Kind(r"mirrors\.nvidiakeyringsha256", "a SHA-256 checksum", bytes.hex, _check_as(Sha256)),
    Kind(r"mirrors\.\w+key", "a key's fingerprint", lambda digest: digest[:20].hex().upper(), _check_as(Fingerprint)),
    Kind(
        r"mirrors\.cacertificates",
        "a certificate",
        lambda digest: f"-----BEGIN CERTIFICATE-----\n{digest.hex()}",
        lambda text: Mirrors(ca_certificates=(text,)).ca_certificates[0],
    ),
    Kind(
        r"network\.sshkeys",
        "a public key",
        lambda digest: f"ssh-ed25519 {base64.b64encode(_ED25519 + digest).decode()}",
        lambda text: "\n".join(_check_as(Annotated[tuple[PublicKey, ...], OneOrManyLines])(text)),
    ),
    Kind(
        r"network\.sshfrom",
        "one IPv4 address or range",
        lambda digest: str(ipaddress.IPv4Network(b"\xf0" + digest[:3])),
        lambda text: str(ipaddress.IPv4Network(_check_as(SshSource)(text))),
    ),
)
_SET_PLAIN = "Set it without --secret."
# Why each other key cannot be a secret, with the remedy.
_CAUSES = (
    (
        r"[^.]+|(steps|services)\.[^.]+\.env|machine\.labels",
        "gpurig must see which keys this section has, even when it cannot decrypt.",
        "Mark single values as secret, with `pulumi config set --secret --path`.",
    ),
    (
        r"(machine(\.hosts)?|network\.jumphost)\.(address|user|port|hostkey)|machine\.hosts|network\.jumphost",
        "ssh takes the login as an argument, which `ps` shows.",
        "Keep it in ~/.ssh/config and known_hosts, and write its alias here.",
    ),
    (r"software\.docker\.images|network\.addressservice", "It becomes an argument, which `ps` shows.", _SET_PLAIN),
    (r".*", "gpurig plans with this value, even when it cannot decrypt, and shows it in plans and locks.", _SET_PLAIN),
)


def key_at(place: Place) -> str:
    """Returns the key in one spelling: in lower case, without indexes, _ and -."""
    return re.sub(r"[\s_-]", "", name_of(tuple(part for part in place if isinstance(part, str))).lower())


def kind_at(place: Place) -> Kind | None:
    return next((kind for kind in _KINDS if re.fullmatch(kind.keys, key_at(place))), None)


def _secret_at(place: Place, value: Any) -> Secret | None:
    if isinstance(value, Secret):
        return value
    if is_secure(value):
        return Secret(value["secure"], is_encrypted=True)
    if value == marker_of(place):
        return Secret("", is_encrypted=True)
    if key_at(place[:-1]) == "secrets":
        # The parser refuses these with a better message, and without quoting the value.
        is_mistake = not is_name(place[-1]) or (isinstance(value, float) and not value.is_integer())
        return None if is_mistake else Secret(scalar_text(value))
    # A token is treated as a secret even if it is not encrypted.
    is_token = isinstance(value, str) and looks_secret(str(place[-1]), value)
    return Secret(value) if is_token and re.fullmatch(_VARIABLES, key_at(place)) else None


def unencrypted_secrets(config: Mapping[str, Any]) -> Iterator[Problem]:
    """Yields a warning for each secret under gpurig:secrets or gpurig:env that the stack file shows to its readers."""
    for place, value in leaves({key: config[key] for key in ("gpurig:secrets", "gpurig:env") if key in config}):
        if len(place) == 2 and (secret := _secret_at(place, value)) and not secret.is_encrypted:
            name = shortened(str(place[1]))
            fix = f"Remove it, and run `pulumi config set --secret --path gpurig:secrets.{name}`."
            yield Problem("warning", "insecure", shortened(name_of(place)), "This is not encrypted.", fix)


def parsed_with_markers(config: Mapping[str, Any], parse: Callable[[Mapping[str, Any]], Spec]) -> Spec:
    """Returns the Spec with markers for its secrets. `parse` never sees a secret, so its messages cannot quote one."""
    own = ((place, value) for place, value in leaves(config) if is_gpurig_key(place))
    found = {place: secret for place, value in own if (secret := _secret_at(place, value))}
    if not found:
        return parse(config)
    problems, stand_ins, markers, secrets = [], {}, {}, {}
    for place, secret in found.items():
        marker, kind, name = marker_of(place), kind_at(place), shortened(name_of(place))
        if kind is None:
            cause, fix = next(texts for keys, *texts in _CAUSES if re.fullmatch(keys, key_at(place), re.DOTALL))
            problems.append(Problem("error", "unsupported", name, f"This cannot be a secret. {cause}", fix))
            stand_ins[place] = marker
            continue
        stand_ins[place] = stand_in = kind.stand_in(hashlib.sha256(ascii(marker).encode()).digest())
        try:
            text = secret.text if secret.is_encrypted else kind.check(secret.text)
        except ValueError:
            message = f"This secret is not {kind.what}."
            problems.append(Problem("error", "invalid-value", name, message, "Set it again."))
            continue
        ending = _NVIDIA_LAYOUT if key_at(place) == "mirrors.nvidia" and text.endswith(_NVIDIA_LAYOUT) else ""
        markers[stand_in], secrets[marker] = marker + ending, Secret(text.removesuffix(ending), secret.is_encrypted)
    try:
        spec = parse(with_leaves(config, stand_ins))
    except Refused as refused:
        raise Refused(_merge_problems(problems, refused.problems)) from None
    if problems:
        raise Refused(problems)
    marked: Spec = _marked(spec, markers)
    return marked.with_secrets(secrets)


def _merge_problems(ours: list[Problem], others: tuple[Problem, ...]) -> list[Problem]:
    """Merges the problems. An unknown key is the more useful error; other errors about a marker would mislead."""
    misspelt = {other.path for other in others if other.code == "unknown-key"}
    kept = [problem for problem in ours if problem.path not in misspelt]
    reported = {key_at(tuple(part for part in problem.path.split(".") if not part.isdigit())) for problem in kept}
    within = tuple(f"{key}." for key in reported)
    return [*kept, *(other for other in others if not f"{key_at((other.path,))}.".startswith(within))]


def _marked(value: Any, markers: Mapping[str, str]) -> Any:
    if isinstance(value, BaseModel):
        changed = {name: new for name, old in value if (new := _marked(old, markers)) != old}
        return value.model_copy(update=changed) if changed else value
    if type(value) is dict:
        return {key: _marked(item, markers) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(_marked(item, markers) for item in value)
    return markers.get(value, value) if type(value) is str else value
