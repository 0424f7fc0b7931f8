"""Fine-tunes a language model with LoRA, and writes the adapter and its metrics to outputs/.

A second run with the same model and data resumes from the last whole checkpoint. For a gated model, set HF_TOKEN.
"""

import argparse
import hashlib
import json
import random
import signal
import sys
import threading
import time
from pathlib import Path

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH_SIZE = 4
LEARNING_RATE = 5e-4
MAX_TOKENS = 512
SECONDS_BETWEEN_CHECKPOINTS = 300
IGNORED = -100  # the label of a token that the loss leaves out
OUTPUTS = Path("outputs")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hugging Face id, or a folder")
    data_help = 'a .jsonl file, or a folder of them, with lines of {"prompt": ..., "completion": ...}'
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("data.jsonl"), help=data_help)
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"), help="a folder")
    parser.add_argument("--steps", type=int, default=40, help="the total, with those of earlier runs")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1.")
    return arguments


def read_pairs(path):
    """Returns the prompts and completions in a file, or in the .jsonl files of a folder."""
    pairs = []
    for file in [path] if path.is_file() else sorted(path.rglob("*.jsonl")):
        for number, line in enumerate(file.read_bytes().splitlines(), 1):
            try:
                if line.strip():
                    row = json.loads(line)
                    pairs.append((row["prompt"].strip(), row["completion"].strip()))
            except (ValueError, KeyError, TypeError, AttributeError):
                sys.exit(f'{file}:{number} must be a JSON object with the texts "prompt" and "completion".')
    return pairs or sys.exit(f"--data: {path} has no examples. Give a .jsonl file, or a folder of them.")


def encode(tokenizer, prompt, completion):
    """Returns one example's tokens and labels. Only the completion counts towards the loss."""
    if tokenizer.chat_template:
        asked = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)
    else:
        asked = tokenizer(prompt + "\n")
    question = asked["input_ids"][-MAX_TOKENS:]
    answer = tokenizer(completion + tokenizer.eos_token, add_special_tokens=False)["input_ids"][:MAX_TOKENS]
    return torch.tensor(question + answer), torch.tensor([IGNORED] * len(question) + answer)


def batch_for(step, examples):
    """Returns a step's batch. It depends only on the step, so a resumed run sees what an unbroken one would."""
    tokens, labels = zip(*random.Random(step).choices(examples, k=BATCH_SIZE), strict=True)
    pad = torch.nn.utils.rnn.pad_sequence
    return {
        "input_ids": pad(tokens, batch_first=True),
        "attention_mask": pad([torch.ones_like(row) for row in tokens], batch_first=True),
        "labels": pad(labels, batch_first=True, padding_value=IGNORED),
    }


def save(folder, model, optimizer, losses):
    """Writes a checkpoint, and keeps the one before it. It is one file, because a bucket stores each file whole."""
    state = {"adapter": peft.get_peft_model_state_dict(model), "optimizer": optimizer.state_dict(), "losses": losses}
    path = folder / f"step-{len(losses):08}.pt"
    torch.save(state, path)
    for old in sorted(other for other in folder.glob("step-*.pt") if other < path)[:-1]:
        old.unlink()
    print(f"Saved {path}", flush=True)


def resume(folder, model, optimizer):
    """Loads the last whole checkpoint, and returns the loss of each step so far."""
    for path in sorted(folder.glob("step-*.pt"), reverse=True):
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # a file that was cut short fails in many ways
            print(f"Skipping {path}, which cannot be read: {error!r}", flush=True)
            continue
        peft.set_peft_model_state_dict(model, state["adapter"])
        optimizer.load_state_dict(state["optimizer"])
        print(f"Resuming after step {len(state['losses'])}, from {path}", flush=True)
        return state["losses"]
    return []


def main():
    arguments = parse_arguments()
    pairs = read_pairs(arguments.data)
    # Another model or other data must not resume from these checkpoints.
    folder = arguments.checkpoints / hashlib.sha256(json.dumps([arguments.model, pairs]).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    # GPUs before Ampere, such as the T4, only emulate bfloat16.
    has_bf16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    dtype = torch.bfloat16 if has_bf16 else torch.float32
    print(f"Training {arguments.model} on {len(pairs)} examples, on {device} in {dtype}", flush=True)

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    examples = [encode(tokenizer, *pair) for pair in pairs]
    base = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype).to(device)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear")
    model = peft.get_peft_model(base, lora).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], LEARNING_RATE)
    losses = resume(folder, model, optimizer)

    # A machine that stops or is preempted sends SIGTERM. Finish the step, and then save.
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    saved_at = time.monotonic()
    for step in range(len(losses) + 1, arguments.steps + 1):
        loss = model(**{name: rows.to(device) for name, rows in batch_for(step, examples).items()}).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(round(loss.item(), 4))
        print(f"Step {step} of {arguments.steps}: loss {losses[-1]}", flush=True)
        must_stop = stopping.is_set()
        if must_stop or step == arguments.steps or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
            save(folder, model, optimizer, losses)
            saved_at = time.monotonic()
        if must_stop:
            sys.exit(128 + signal.SIGTERM)

    model.save_pretrained(OUTPUTS / "adapter")
    metrics = {"model": arguments.model, "device": device, "steps": len(losses), "losses": losses}
    (OUTPUTS / "metrics.json").write_text(json.dumps(metrics) + "\n")
    print(f"The loss went from {losses[0]} to {losses[-1]}. The adapter and the metrics are in {OUTPUTS}/.")


if __name__ == "__main__":
    main()
