"""Which keys can hold a secret, and how a config with secrets becomes a Spec with markers."""

import base64
import hashlib
import ipaddress
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, TypeAdapter

from gpurig.base.problems import Problem, Refused
from gpurig.base.secret import Place, Secret, is_ours, is_secure, leaves, marker_of, name_of, with_leaves
from gpurig.config.config_keys import UnknownKey
from gpurig.spec import Spec
from gpurig.spec.builds import Build
from gpurig.spec.containers import Fingerprint
from gpurig.spec.mirrors import Mirrors
from gpurig.spec.values import OneOrManyLines, PublicKey, Sha256, SshSource, Url, shortened
from gpurig.spec.variables import as_text

_BUILD = r"software\.(builds\.[^.]+|frameworks\.[^.]+\.build)"
_VARIABLES = rf"(steps\.[^.]+\.env|{_BUILD}\.env|software\.docker\.build\.[^.]+\.args)\.[^.]+"
_SECRET_NAME = r"(?i).*(TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)_?KEY|_PAT)"
_LOGIN = r"(?<=://)[^/@\s]+@"
_ED25519 = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"
# The planner tells the layout of NVIDIA's mirror by this ending.
_NVIDIA_LAYOUT = "/cuda/repos"


class Kind(NamedTuple):
    # The keys, in lower case and without indexes.
    keys: str
    what: str
    # From a checksum of the marker: a value that passes for one of this kind while the rest is checked.
    stand_in: Callable[[bytes], str]
    # Returns the value as the steps need it, or raises ValueError.
    check: Callable[[str], str]


def _as(kind: Any) -> Callable[[str], Any]:
    return lambda text: TypeAdapter(kind).validate_python(text)


def _with_login(check: Callable[[str], Any]) -> Callable[[str], str]:
    """An address may hold a login only where it is a secret."""

    def checked(text: str) -> str:
        login = re.search(_LOGIN, text)
        return str(check(re.sub(_LOGIN, "", text, count=1))).replace("://", f"://{login[0] if login else ''}", 1)

    return checked


def _address(digest: bytes) -> str:
    return f"https://{digest.hex()}"


_KINDS = (
    Kind(rf"{_VARIABLES}|machine\.labels\..+|{_BUILD}\.answers", "text", bytes.hex, as_text),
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
        _with_login(_as(Url)),
    ),
    Kind(
        rf"{_BUILD}\.repository",
        "an https:// address or a full path",
        _address,
        _with_login(lambda text: Build(repository=text).repository),
    ),
    Kind(r"mirrors\.nvidiakeyringsha256", "a SHA-256 checksum", bytes.hex, _as(Sha256)),
    Kind(r"mirrors\.\w+key", "a key's fingerprint", lambda digest: digest[:20].hex().upper(), _as(Fingerprint)),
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
        lambda text: "\n".join(_as(Annotated[tuple[PublicKey, ...], OneOrManyLines])(text)),
    ),
    Kind(
        r"network\.sshfrom",
        "one IPv4 address or range",
        lambda digest: str(ipaddress.IPv4Network(b"\xf0" + digest[:3])),
        lambda text: str(ipaddress.IPv4Network(_as(SshSource)(text))),
    ),
)
_WRITE_IT = "Set it without --secret."
# Why the others cannot be, with the remedy.
_CAUSES = (
    (
        r"[^.]+|steps\.[^.]+\.env|machine\.labels",
        "gpurig must see which keys this section has, also where it cannot decrypt.",
        "Mark single values as secret, with `pulumi config set --secret --path`.",
    ),
    (
        r"(machine(\.hosts)?|network\.jumphost)\.(address|user|port|hostkey)|machine\.hosts|network\.jumphost",
        "ssh takes the login as an argument, which `ps` shows.",
        "Keep it in ~/.ssh/config and known_hosts, and write its alias here.",
    ),
    (r"software\.docker\.images|network\.addressservice", "It becomes an argument, which `ps` shows.", _WRITE_IT),
    (r".*", "gpurig plans with this value, also where it cannot decrypt, and shows it in plans and locks.", _WRITE_IT),
)


def _key(place: Place) -> str:
    return re.sub(r"[\s_-]", "", name_of(tuple(part for part in place if isinstance(part, str))).lower())


def kind_at(place: Place) -> Kind | None:
    return next((kind for kind in _KINDS if re.fullmatch(kind.keys, _key(place))), None)


def _secret_at(place: Place, value: Any) -> Secret | None:
    if isinstance(value, Secret):
        return value
    if is_secure(value):
        return Secret(value["secure"], is_encrypted=True)
    if not isinstance(value, str):
        return None
    if value == marker_of(place):
        return Secret("", is_encrypted=True)
    # Nobody means a token to be shown. A switch such as USE_TOKEN=false is none.
    looks_secret = re.fullmatch(_SECRET_NAME, str(place[-1])) or re.search(r"://[^/@:\s]*:[^/@\s]+@", value)
    is_switch = value.lower() in ("", "0", "1", "true", "false", "yes", "no", "on", "off")
    return Secret(value) if looks_secret and not is_switch and re.fullmatch(_VARIABLES, _key(place)) else None


def parsed_with_markers(config: Mapping[str, Any], parse: Callable[[Mapping[str, Any]], Spec]) -> Spec:
    """`parse` never sees a secret, so none of its messages can quote one."""
    found = {
        place: secret for place, value in leaves(config) if is_ours(place) and (secret := _secret_at(place, value))
    }
    if not found:
        return parse(config)
    problems, stand_ins, markers, secrets = [], {}, {}, {}
    for place, secret in found.items():
        marker, kind, name = marker_of(place), kind_at(place), shortened(name_of(place))
        if kind is None:
            cause, fix = next(told for keys, *told in _CAUSES if re.fullmatch(keys, _key(place), re.DOTALL))
            problems.append(Problem("error", name, f"This cannot be a secret. {cause}", fix))
            stand_ins[place] = marker
            continue
        stand_ins[place] = stand_in = kind.stand_in(hashlib.sha256(ascii(marker).encode()).digest())
        try:
            text = secret.text if secret.is_encrypted else kind.check(secret.text)
        except ValueError:
            problems.append(Problem("error", name, f"This secret is not {kind.what}.", "Set it again."))
            continue
        ending = _NVIDIA_LAYOUT if _key(place) == "mirrors.nvidia" and text.endswith(_NVIDIA_LAYOUT) else ""
        markers[stand_in], secrets[marker] = marker + ending, Secret(text.removesuffix(ending), secret.is_encrypted)
    try:
        spec = parse(with_leaves(config, stand_ins))
    except Refused as refused:
        raise Refused(_together(problems, refused.problems)) from None
    if problems:
        raise Refused(problems)
    marked: Spec = _marked(spec, markers)
    return marked.with_secrets(secrets)


def _together(ours: list[Problem], others: tuple[Problem, ...]) -> list[Problem]:
    """A misspelt key is the better news. Whatever else is said of a marker would only mislead."""
    misspelt = {other.path for other in others if isinstance(other, UnknownKey)}
    kept = [problem for problem in ours if problem.path not in misspelt]
    told = {_key(tuple(part for part in problem.path.split(".") if not part.isdigit())) for problem in kept}
    return [*kept, *(other for other in others if _key((other.path,)) not in told)]


def _marked(value: Any, markers: Mapping[str, str]) -> Any:
    if isinstance(value, BaseModel):
        changed = {name: new for name, old in value if (new := _marked(old, markers)) != old}
        return value.model_copy(update=changed) if changed else value
    if type(value) is dict:
        return {key: _marked(item, markers) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(_marked(item, markers) for item in value)
    return markers.get(value, value) if type(value) is str else value
