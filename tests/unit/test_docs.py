"""The docs cannot go stale: their commands parse, their stacks plan, and their links lead somewhere."""

import json
import posixpath
import re
from typing import get_args

import pytest
import typer
import yaml
from support import docs

from gpurig.base import paths, problems
from gpurig.cli.app import COMMANDS, app, load_command
from gpurig.clouds import providers
from gpurig.clouds.gcp.resources import GCP_COLLECTIONS
from gpurig.config import bounded_yaml, stackfile
from gpurig.config.parse import parse_spec
from gpurig.planner import make_plan

CLI = typer.main.get_command(app)
SHIPPED = stackfile.names_starting("")
CODES = sorted(code for group in get_args(problems.Code) for code in get_args(group))
pages = pytest.mark.parametrize("page", docs.PAGES)
PROSE = {page: docs.prose(page) for page in docs.PAGES}
PROSE["CHANGELOG.md"] = (paths.ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


def check_call(args, page, is_whole):
    """Parses it as the real command line would, and runs nothing."""
    name, *rest = args
    if name.startswith("-"):
        assert name in [flag for option in CLI.get_params(typer.Context(CLI)) for flag in option.opts]
        return
    assert name in COMMANDS or name == "COMMAND"
    command = name in COMMANDS and load_command(name)
    if not (command and (rest or is_whole)):
        return
    if not is_whole:
        # A sentence may name a flag without its value.
        flags = [flag for option in command.params for flag in (*option.opts, *option.secondary_opts)]
        own = rest[: rest.index("--")] if "--" in rest else rest
        assert [word for word in own if word.startswith("-") and word.partition("=")[0] not in [*flags, "-"]] == []
    given = command.make_context(name, rest, resilient_parsing=not is_whole).params
    stack = given.get("stack")
    if stack in SHIPPED:
        if given.get("overrides"):
            parse_spec(stackfile.load(stack, given["overrides"]).config)
    elif stack and stack.startswith("dev/"):
        assert f'"{stack.removeprefix("dev/")}",' in docs.PAGES[page], f"no program on this page declares {stack}"
    elif stack and not stack.isupper():
        assert f"Pulumi.{stack}.yaml" in docs.PAGES[page], f"{stack} is neither shipped nor made on this page"


@pages
def test_every_gpurig_line_parses(page, monkeypatch):
    wrong = {}
    # As in a project with one stack, whose name a line may leave out.
    monkeypatch.setenv("PULUMI_STACK", "sandbox")
    for command in docs.commands(page):
        # The first column of each table in commands.md is read as commands, but one table lists problem codes.
        if page == "docs/commands.md" and command.line.removeprefix("gpurig ") in CODES:
            continue
        for args in docs.gpurig_calls(command):
            try:
                check_call(args, page, command.is_whole)
            except Exception as error:
                wrong[command.line] = repr(error)
    assert wrong == {}


@pytest.mark.parametrize(
    "line",
    ["gpurig plna sandbox", "gpurig up sandbox --no", "gpurig up", "gpurig up gone", "gpurig up sandbox --set a=1"],
)
def test_a_stale_line_is_noticed(line):
    [args] = docs.gpurig_calls(docs.Command(f"cd a && {line} > b  # why", True))
    with pytest.raises(Exception, match=r"plna|--no|stack|gone|Unknown key"):
        check_call(args, "README.md", is_whole=True)


def test_every_command_is_in_the_table():
    listed = {args[0] for command in docs.commands("docs/commands.md") for args in docs.gpurig_calls(command)}
    assert COMMANDS.keys() <= listed


def machine_for(page):
    """For a sample that leaves it out."""
    return {"cloud": "aws" if page == "docs/aws.md" else "gcp", "gpu": "T4"}


def make_named_files(sample, folder):
    for name, kind in re.findall(r"([\w/-]+\.(patch|sh|txt)\b|[\w/-]*Dockerfile)", sample):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text({"patch": "+++ b/a", "sh": "true", "txt": "numpy"}.get(kind, "FROM debian"))
    if "extras:" in sample:
        (folder / "pyproject.toml").write_text('[project.optional-dependencies]\ntrain = ["torch"]')


SAMPLES = {
    f"{page}-{number}": (page, sample)
    for page in docs.PAGES
    for number, sample in enumerate(docs.blocks(page, "yaml"), 1)
    # Kubernetes' manifests and GitHub's workflows are not ours to judge.
    if not re.search(r"^(apiVersion|jobs):", sample, re.MULTILINE)
}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_yaml_sample_is_a_stack_that_can_be_built(name, tmp_path):
    page, sample = SAMPLES[name]
    make_named_files(sample, tmp_path)
    document = bounded_yaml.load(sample)
    config = document.get("config", document)
    machine = config.get("gpurig:machine", {})
    if "cloud" not in machine:
        config["gpurig:machine"] = machine_for(page) | ({"gpu": None} if "type" in machine else {}) | machine
    make_plan("sample", parse_spec(config, tmp_path))


def leads_somewhere(link, page="README.md"):
    name, _, anchor = link.partition("#")
    target = posixpath.normpath(posixpath.join(posixpath.dirname(page), name)) if name else page
    return (paths.ROOT / target).exists() and (not anchor or anchor in docs.anchors(target))


@pytest.mark.parametrize("page", PROSE)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", PROSE[page])
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_every_page_that_the_code_cites_exists():
    folders = [paths.ROOT / name for name in ("gpurig", "components", "stacks")]
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    texts = [path.read_text(encoding="utf-8") for path in files]
    cited = {link for text in texts for link in re.findall(r"(?<![\w/])docs/[\w.{}-]+\.md(?:#[\w-]+)?", text)}
    assert {"docs/planning.md#quota", "docs/{machine.cloud}.md"} <= cited
    links = {re.sub(r"\{[\w.]*cloud\}", cloud, link) for link in cited for cloud in providers()}
    assert [link for link in links if not leads_somewhere(link)] == []


@pytest.mark.parametrize("page", PROSE)
def test_every_path_in_the_repository_exists(page):
    named = re.findall(r"`((?:gpurig|components|bootstrap|tests)/[^`\s]*)", PROSE[page])
    assert [path for path in named if not any(paths.ROOT.glob(path.replace("NAME", "*")))] == []


def test_exactly_the_problem_codes_are_listed():
    section = PROSE["docs/commands.md"].partition("# Problem codes\n")[2].partition("\n#")[0]
    listed = re.findall(r"`([^`]+)`", " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))
    assert sorted(listed) == CODES


def test_the_manual_has_at_most_twenty_pages():
    assert len(list((paths.ROOT / "docs").rglob("*.md"))) <= 20


def test_the_readme_leads_to_every_page():
    assert [page for page in docs.PAGES if page != "README.md" and f"]({page}" not in docs.PAGES["README.md"]] == []


def test_a_destroy_that_can_be_copied_refreshes_first():
    """GCP's provider fails on a VM that is already gone, and the address goes on billing."""
    lines = [command.line for page in docs.PAGES for command in docs.commands(page) if command.is_whole]
    assert {"--refresh" in line for line in lines if "pulumi destroy" in line} == {True}


def test_gcps_permissions_cover_every_kind_that_is_made():
    listed = docs.prose("docs/gcp.md").partition("# Permissions\n")[2].partition("\n#")[0]
    words = {"subnetworks": "subnets", "firewalls": "firewall rules", "resourcePolicies": "resource policy"}
    words |= {"snapshots": "a move and `bake`", "clusters": "(#gke-", "nodePools": "(#gke-"}
    kinds = [collection.rpartition("/")[2] for collection in GCP_COLLECTIONS.values()]
    needed = [*(words.get(kind, kind) for kind in kinds), "operations", "useExternalIp", "iam.serviceAccounts.actAs"]
    assert [word for word in needed if word not in listed] == []
    assert "roles/container.defaultNodeServiceAccount" in docs.prose("docs/gcp.md").partition("# GKE permissions")[2]


def test_the_trust_policy_names_the_workflows_own_subject_exactly():
    page = "docs/teams.md"
    [policy] = [json.loads(text) for text in docs.blocks(page, "json") if "AssumeRoleWithWebIdentity" in text]
    [statement] = policy["Statement"]
    assert "token.actions.githubusercontent.com:sub" in statement["Condition"]["StringEquals"]
    workflow = yaml.load((paths.ROOT / ".github/workflows/pull-request.yml").read_text(), yaml.BaseLoader)
    # An environment takes the event's place in the subject.
    environment = workflow["jobs"]["preview"]["environment"]
    assert re.search(rf"Trust exactly `repo:[^:*]+:environment:{environment}`", docs.prose(page))


@pages
def test_a_section_is_indented_so_that_it_can_be_pasted_under_config(page):
    assert not re.findall(r"^gpurig:\w+:.*", docs.PAGES[page], re.MULTILINE)
