"""Runs the real program on mocks, and turns what it declares into an OpenTofu configuration."""

import contextlib
import hashlib
import json
import re
from dataclasses import dataclass, field

import pulumi
import yaml
from contract.names import PROVIDER_OF, camel, fields_of, kind_of, path_to_terraform, to_terraform
from contract.tofu import schema
from support.shipped import declare_stack

from gpurig.base import paths
from gpurig.base.names import resource_name
from gpurig.config import stackfile
from gpurig.testing.resource import plain

# Stands for a value that only the cloud knows, while it passes through the program.
_REFERENCE = re.compile(r"<<([\w.-]+)>>")
_PROVIDER = "pulumi:providers:"


@dataclass
class Resource:
    """A resource, or a function's call, in Pulumi's terms."""

    token: str
    inputs: dict
    # The settings of its provider.
    provider: dict
    depends_on: list = field(default_factory=list)
    ignore_changes: list = field(default_factory=list)


def _address(token, name):
    return f"{kind_of(token)[0]}.{re.sub(r'[^A-Za-z0-9_-]', '_', name)}"


def _is_cloud(token):
    return token.partition(":")[0] in PROVIDER_OF


def _decoded(setting):
    """A provider's settings travel as text, those that are not text as JSON."""
    with contextlib.suppress(TypeError, ValueError):
        return json.loads(setting)
    return setting


class Stack(pulumi.runtime.Mocks):
    """A stack file, and the values that the engine would remember from one run of it to the next."""

    def __init__(self, name, config):
        self.name, self.config, self._remembered, self._addresses = name, config, {}, []
        # Applied to the file on each later run, as `--set` would.
        self.edits = ()

    def part_of(self, by_address):
        """What belongs to this stack, by the names of its resources without the stack's prefix."""
        prefix = f"{resource_name(self.name)}-"
        return {at.partition(".")[2].removeprefix(prefix): by_address[at] for at in self._addresses if at in by_address}

    def declare(self, folder, answer):
        """Returns the cloud's resources by their Terraform address. `answer` is given each lookup, as a Resource."""
        (folder / "stacks").mkdir(parents=True, exist_ok=True)
        (folder / "Pulumi.yaml").touch()
        # Some shipped stacks install an example.
        if not (folder / "examples").exists():
            (folder / "examples").symlink_to(paths.ROOT / "examples")
        (folder / "stacks" / f"Pulumi.{self.name}.yaml").write_text(yaml.safe_dump({"config": self.config}))
        self._answer, self._providers, self._addresses = answer, {}, []
        with contextlib.chdir(folder):
            self._config = stackfile.load(self.name, self.edits).config
            self.declared = declare_stack(self, *self.edits, stack=self.name)
        requests = {_address(r.type, r.name): r for r in self.declared.resources.values() if _is_cloud(r.type)}
        assert sorted(requests) == sorted(self._addresses), "two resources share a name"
        return {address: self._resource(request) for address, request in requests.items()}

    def _resource(self, declared):
        needed = (self.declared.resources[key] for key in declared.depends_on)
        return Resource(
            declared.type,
            declared.inputs,
            self._settings(declared.type, declared.request.get("provider")),
            sorted(_address(one.type, one.name) for one in needed if _is_cloud(one.type)),
            declared.ignore_changes,
        )

    def _settings(self, token, provider):
        if provider:
            return self._providers[provider.rpartition("::")[2]]
        prefix = token.partition(":")[0] + ":"
        return {key.removeprefix(prefix): value for key, value in self._config.items() if key.startswith(prefix)}

    def call(self, args):
        return self._answer(Resource(args.token, plain(args.args), self._settings(args.token, args.provider)))

    def new_resource(self, args):
        if args.typ.startswith(_PROVIDER):
            self._providers[args.name] = {key: _decoded(value) for key, value in plain(args.inputs).items()}
        elif _is_cloud(args.typ):
            address = _address(args.typ, args.name)
            self._addresses.append(address)
            kind = address.partition(".")[0]
            attributes = schema(kind.partition("_")[0])["resource_schemas"][kind]["block"]["attributes"]
            computed = [name for name, a in attributes.items() if a.get("computed") and a.get("type") == "string"]
            return f"<<{address}.id>>", {camel(name): f"<<{address}.{name}>>" for name in computed} | args.inputs
        elif args.typ == "command:local:Command":
            # Its output is the deployer's address, where it runs anything.
            return args.name, self._remembered.setdefault(args.name, args.inputs | {"stdout": "198.51.100.4/32"})
        return args.name, args.inputs | {"stdout": 'result: {"status": "verified"}'}


def _expressions(value):
    """Every string of a configuration is a template, so the program's own text is escaped."""
    if isinstance(value, dict):
        return {_expressions(key): _expressions(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expressions(item) for item in value]
    if isinstance(value, str):
        return _REFERENCE.sub(r"${\1}", value.replace("${", "$${").replace("%{", "%%{"))
    return value


def translate(resources, test_settings):
    """`test_settings` point each provider at the test's own server, and are in Terraform's terms."""
    config = {}
    for address, resource in resources.items():
        kind, fields = kind_of(resource.token)
        provider = kind.partition("_")[0]
        settings = to_terraform(resource.provider, fields_of(schema(provider)["provider"]["block"]), provider)
        # Stacks with equal settings share one provider, since each is a large process.
        alias = "p" + hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
        configured = _expressions(settings) | test_settings | {"alias": alias}
        if configured not in config.setdefault("provider", {}).setdefault(provider, []):
            config["provider"][provider].append(configured)

        body = _expressions(to_terraform(resource.inputs, fields, address)) | {"provider": f"{provider}.{alias}"}
        if resource.depends_on:
            body["depends_on"] = resource.depends_on
        if resource.ignore_changes:
            ignored = [path_to_terraform(path, fields, address) for path in resource.ignore_changes]
            body["lifecycle"] = {"ignore_changes": ignored}
        section = "data" if resource.token.rpartition(":")[2].startswith("get") else "resource"
        config.setdefault(section, {}).setdefault(kind, {})[address.partition(".")[2]] = body
    return config


def refers_to_a_resource(lookup):
    return bool(_REFERENCE.search(json.dumps(lookup.inputs)))


def lookup_address(lookup):
    """The same for the same question."""
    asked = json.dumps([lookup.inputs, lookup.provider], sort_keys=True)
    return _address(lookup.token, "q" + hashlib.sha256(asked.encode()).hexdigest()[:12])
