"""Edits the text of a stack file, and keeps its comments."""

import re

import yaml

_EXAMPLES = """\
  # Variables for jobs and services. `gpurig run --var NAME=VALUE` sets one for a single job.
  # gpurig:env: {{WANDB_PROJECT: demo}}
  # `gpurig run --secret HF_TOKEN` passes a secret from your shell. To keep one here, encrypted, under gpurig:secrets:
  #   pulumi config set {change}--stack {stack} --secret --path gpurig:secrets.HF_TOKEN
  # Buckets, mounted as folders:
  # gpurig:buckets:
  #   /mnt/datasets: {scheme}://my-bucket/datasets
  #   /mnt/checkpoints: {{url: {scheme}://my-bucket/runs, writable: true}}
"""
SANDBOX_NOTE = """\
# A guest on this computer, with no GPU. For a cloud GPU, write `cloud: gcp` or `cloud: aws` and a `gpu` such as L4,
# and delete `driver`. `gpurig offers` lists the GPUs by price.
"""


def commented_examples(stack: str, scheme: str, change_folder: str) -> str:
    """Returns comments for the end of `config:`. `change_folder` is Pulumi's option for that, if one is needed."""
    return _EXAMPLES.format(stack=stack, scheme=scheme, change=change_folder)


def with_setting(text: bytes, key: str, value: str) -> bytes | None:
    """Returns the file with the setting first under `config:`, or None if the file's style does not allow that."""
    if not (found := re.search(rb"(?m)^config:[ \t]*(?:#.*)?(\r?\n)(?=(?:[ \t]*(?:#.*)?\r?\n)*( +)[^\s#])", text)):
        return None
    if not value.isprintable():
        return None
    line = found[2] + yaml.safe_dump({key: value}, width=1 << 20).strip().encode() + found[1]
    edited = text[: found.end()] + line + text[found.end() :]
    # A later line may have the same key, with no value.
    return edited if yaml.safe_load(edited)["config"].get(key) == value else None
