"""Trains a small model of each family in sherd and in Transformers, from the same weights on the same tokens.

Prints the largest relative difference in any step's loss or gradient norm. Transformers always runs in fp32 on the CPU.
Exits with 1 if one exceeds its limit.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from jobs import GPT2, llama

STEP_COUNT, BATCH_SIZE, LENGTH, VOCABULARY_SIZE = 5, 6, 128, 1031
LEARNING_RATE = 1e-4
LIMITS = {"fp32": 1e-4, "bf16": 2**-6}
CONFIGS = [
    GPT2 | {"n_layer": 2, "n_embd": 128, "n_head": 2, "n_positions": LENGTH, "vocab_size": VOCABULARY_SIZE},
    llama(2, 128, 256, 4, 2, VOCABULARY_SIZE),
    llama(2, 128, 256, 4, 2, VOCABULARY_SIZE) | {"model_type": "qwen2", "tie_word_embeddings": True},
    llama(2, 128, 256, 4, 2, VOCABULARY_SIZE) | {"model_type": "qwen3", "head_dim": 64},
]


def train_in_transformers(model: Any, tokens: Any) -> list[float]:
    """Each step's loss and gradient norm, in turn."""
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, betas=(0.9, 0.95), weight_decay=0)
    results = []
    for inputs, targets in zip(*(part.view(STEP_COUNT, BATCH_SIZE, LENGTH) for part in (tokens[:-1], tokens[1:]))):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs).logits.mT, targets)
        loss.backward()
        results += [loss.item(), torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()]
        optimizer.step()
    return results


def train_in_sherd(command: list[str], directory: Path, precision: str) -> list[float]:
    flags = f"--steps {STEP_COUNT} --batch-size {BATCH_SIZE} --seq-len {LENGTH} --precision {precision} --no-shuffle"
    flags += f" --lr {LEARNING_RATE} --schedule constant --warmup-steps 0 --weight-decay 0 --no-save"
    paths = ["--model", "model", "--data", "tokens.bin", "--out", precision]
    subprocess.run([*command, *paths, *flags.split()], cwd=directory, check=True, stdout=subprocess.DEVNULL)
    steps = map(json.loads, (directory / precision / "metrics.jsonl").read_text().splitlines())
    return [step[field] for step in steps for field in ("loss", "grad_norm")]


def compare(config: dict[str, object], command: list[str], directory: Path) -> bool:
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config, bos_token_id=None, eos_token_id=None)
    )
    for parameter in model.parameters():
        if parameter.ndim == 1:  # a fault in a bias of zero or a gain of one would not show
            parameter.data.add_(torch.randn_like(parameter), alpha=0.1)
    model.save_pretrained(directory / "model")
    tokens = (VOCABULARY_SIZE * torch.rand(STEP_COUNT * BATCH_SIZE * LENGTH + 1) ** 4).long()  # a few are frequent
    tokens.to(torch.uint16).numpy().tofile(directory / "tokens.bin")
    expected = torch.tensor(train_in_transformers(model, tokens))
    errors = {
        precision: (torch.tensor(train_in_sherd(command, directory, precision)) / expected - 1).abs().max().item()
        for precision in LIMITS
    }
    passed = all(errors[precision] <= limit for precision, limit in LIMITS.items())
    figures = ", ".join(f"{precision} {error:.1e}" for precision, error in errors.items())
    print(f"{config['model_type']}: {figures}{'' if passed else ' FAILED'}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sherd", type=Path, default="bazel-bin/tools/sherd", help="the sherd program")
    parser.add_argument("--device", default="auto", help="sherd's")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    command = [str(options.sherd.absolute()), "train", "--device", options.device]
    results = []
    for config in CONFIGS:
        with tempfile.TemporaryDirectory() as directory:
            results.append(compare(config, command, Path(directory)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
