"""Times what is not a training step, in sherd and in PyTorch, in one run.

Run it inside tools/env, with a Python that has PyTorch, torchvision and Transformers. docs/performance.md has the method.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from jobs import JOBS
from PIL import Image
from torch.distributed import checkpoint
from torchvision import datasets
from torchvision.transforms import v2

ROUNDS = 5
Row = tuple[str, float, float]  # a task, and its seconds in sherd and in PyTorch


def seconds_of(task: Callable[[], object], out: Path | None = None) -> float:
    """The best of a few rounds. The folder `out` is removed before each."""
    times = []
    for _ in range(ROUNDS):
        if out:
            shutil.rmtree(out, ignore_errors=True)
        start = time.perf_counter()
        task()
        times.append(time.perf_counter() - start)
    return min(times)


def run(*command: object) -> bytes:
    return subprocess.run([str(word) for word in command], check=True, capture_output=True).stdout


def seconds_after_start(sherd: Path, *arguments: object) -> float:
    """Without loading the program, as PyTorch's times are without its imports."""
    return seconds_of(lambda: run(sherd, *arguments)) - seconds_of(lambda: run(sherd, "--version"))


def load(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).eval()


def generate(model: Any, count: int) -> None:
    model.generate(torch.tensor([list(b"Once")]), min_new_tokens=count, max_new_tokens=count, do_sample=False)


def language_tasks(sherd: Path, folder: Path, job: str) -> Iterator[Row]:
    saved, data = folder / "model", folder / "tokens.bin"
    config = transformers.AutoConfig.for_model(**JOBS[job].config, bos_token_id=None, eos_token_id=None)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(saved)
    model, length = load(saved), JOBS[job].length

    command = ["generate", "--model", saved, "--precision", "bf16", "--prompt", "Once", "--json", "--max-tokens"]
    if json.loads(run(sherd, *command, 201))["tokens"] != 201:
        sys.exit("the random model ended its text early: change the seed")
    first, longer = (seconds_after_start(sherd, *command, count) for count in (1, 201))
    yield "Load, and make a token", first, seconds_of(lambda: generate(load(saved), 1))
    yield "Generate 200 tokens", longer - first, seconds_of(lambda: generate(model, 200))

    tokens = torch.randint(config.vocab_size, (8192,))
    tokens.numpy().astype("<u2").tofile(data)
    command = ["eval", "--model", saved, "--precision", "bf16", "--data", data, "--seq-len", length]
    batches = tokens.view(-1, length).split(max(1, 2048 // length))

    def evaluate() -> list[Any]:
        loaded = load(saved)
        return [loaded(batch, labels=batch, use_cache=False).loss for batch in batches]

    yield "Load, and evaluate 8,192 tokens", seconds_after_start(sherd, *command), seconds_of(evaluate)


def checkpoint_tasks(sherd: Path, folder: Path) -> Iterator[Row]:
    config, out = folder / "config.json", folder / "out"
    config.write_text(json.dumps(JOBS["gpt2"].config))
    train = ["train", "--model", config, "--out", out, "--data=synthetic", "--steps=1", "--seq-len=8", "--batch-size=1"]
    without = seconds_of(lambda: run(sherd, *train, "--no-save"), out)
    saving = seconds_of(lambda: run(sherd, *train), out) - without
    resuming = seconds_after_start(sherd, *train, "--resume")

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    state = {
        f"{name}.{kind}": torch.randn_like(parameter)
        for name, parameter in model.named_parameters()
        for kind in ("weight", "exp_avg", "exp_avg_sq")
    }

    def save() -> None:
        checkpoint.save(state, checkpoint_id=out / "checkpoint")
        model.save_pretrained(out / "model")
        with (out / "model/model.safetensors").open("rb") as file:
            os.fsync(file.fileno())  # both sides sync their checkpoints, and sherd its model too

    def resume() -> None:
        fresh = {name: torch.empty_like(tensor) for name, tensor in state.items()}
        checkpoint.load(fresh, checkpoint_id=out / "checkpoint")

    yield "Save a checkpoint and a model", saving, seconds_of(save, out)
    yield "Resume", resuming, seconds_of(resume)


def image_tasks(sherd: Path, folder: Path) -> Iterator[Row]:
    """The model is tiny, so decoding and resizing take the time."""
    for index in range(600):
        (folder / "images" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        blots = Image.fromarray(torch.randint(256, (90, 120, 3), dtype=torch.uint8).numpy())
        blots.resize((640, 480)).save(folder / "images" / str(index % 2) / f"{index}.jpg", quality=90)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic")
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(folder / "model")
    steps = [v2.PILToTensor(), v2.Resize(256), v2.CenterCrop(224), v2.ToDtype(torch.float32, scale=True)]
    images = datasets.ImageFolder(folder / "images", v2.Compose([*steps, v2.Normalize([0.5] * 3, [0.25] * 3)]))
    loader = torch.utils.data.DataLoader(images, batch_size=32, num_workers=torch.get_num_threads())
    command = ["eval", "--model", folder / "model", "--data", folder / "images", "--precision", "fp32"]
    theirs = seconds_of(lambda: [model(pixels, labels=labels).loss for pixels, labels in loader])
    yield "Evaluate 600 JPEG files", seconds_after_start(sherd, *command), theirs


def start_tasks(sherd: Path, folder: Path) -> Iterator[Row]:
    ours = seconds_of(lambda: run(sherd, "train", "--steps=1", "--no-save", "--out", folder / "run"), folder / "run")
    imports = "import torch.distributed.fsdp; from transformers import LlamaForCausalLM"
    theirs = seconds_of(lambda: run(sys.executable, "-c", imports))
    yield "Start and take a step, against PyTorch's imports alone", ours, theirs


TASKS: dict[str, Callable[[Path, Path], Iterator[Row]]] = {
    "start": start_tasks,
    **{job: partial(language_tasks, job=job) for job in ("small", "gpt2", "long")},
    "checkpoints": checkpoint_tasks,
    "images": image_tasks,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(TASKS)} (all)")
    parser.add_argument("--sherd", type=Path, default="bazel-bin/tools/sherd")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(TASKS):
        parser.error(f"there is no group named {min(unknown)}")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print("| Group | Task | sherd, s | PyTorch | Speed |\n" + "|---" * 5 + "|")
    for group in options.groups or TASKS:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            for task, ours, theirs in TASKS[group](options.sherd, Path(folder)):
                print(f"| {group} | {task} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
