"""One rank of PyTorch's side of steps.py. Its arguments are a job as JSON, and a file for the steps' end times."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from jobs import Job
from pytorch_plain_model import Transformer
from torch import distributed, nn
from torch.distributed import fsdp
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing


def make_model(job: Job) -> Any:
    if job.is_plain:
        return Transformer(job.length, job.config)
    config = transformers.AutoConfig.for_model(**job.config, use_cache=False)
    if config.model_type == "gpt2":
        config.activation_function = "gelu_pytorch_tanh"  # Transformers' default composes it of several ops
    if not job.views:
        return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
    model = transformers.AutoModelForImageClassification.from_config(config)
    width = config.hidden_sizes[-1]
    model.classifier = nn.Sequential(nn.Flatten(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))
    return model


def shard_blocks(model: Any, job: Job) -> None:
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[job.precision]
    policy = fsdp.MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32)
    mesh = distributed.init_device_mesh(job.device, (job.ranks,))
    kinds = ("GPT2Block", "DecoderLayer", "BottleNeckLayer", "BasicLayer", "PlainBlock")
    blocks = [module for module in model.modules() if type(module).__name__.endswith(kinds)]
    for name, buffer in model.named_buffers():
        if "running_" in name:
            buffer.data = buffer.to(dtype)  # BatchNorm wants them in the dtype of its weights
    if job.recompute:
        apply_activation_checkpointing(model, check_fn=lambda module: module in blocks)
        blocks = [module for module in model.modules() if type(module).__name__ == "CheckpointWrapper"]
    if job.device == "cuda":
        for block in blocks:
            block.compile()
    for unit in [*blocks, model]:
        fsdp.fully_shard(unit, mesh=mesh, mp_policy=policy)


def make_batch(model: Any, job: Job) -> Any:
    rows = job.rows()
    if job.views:
        return torch.randn(job.views, rows, job.length, job.length, 3).permute(0, 1, 4, 2, 3)
    return torch.randint(model.config.vocab_size, (rows, job.length + 1))


def compute_token_loss(logits: Any, targets: Any) -> Any:
    return nn.functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten())


def loss_of(model: Any, batch: Any, job: Job) -> Any:
    if not job.views:
        compute = torch.compile(compute_token_loss) if job.device == "cuda" else compute_token_loss
        return compute(model(batch[:, :-1])["logits"], batch[:, 1:])
    features = torch.stack([nn.functional.normalize(model(view).logits.float()) for view in batch])
    scores = (10 * features[0] @ features[1:].mT).flatten(0, 1)
    return nn.functional.cross_entropy(scores, torch.arange(len(scores)) % scores.shape[1])


def main() -> None:
    job = Job(**json.loads(sys.argv[1]))
    is_gpu = job.device == "cuda"
    if is_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if is_gpu else "gloo")
    with torch.device(job.device):
        model = make_model(job).train()
        batch = make_batch(model, job)
    shard_blocks(model, job)
    if is_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    lines = ""
    for _ in range(job.steps):
        for _ in range(job.micro_batches):
            loss_of(model, batch, job).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if is_gpu:
            torch.cuda.synchronize()
        lines += json.dumps({"time": time.time(), "peak_bytes": torch.cuda.max_memory_reserved()}) + "\n"
    if distributed.get_rank() == 0:
        Path(sys.argv[2]).write_text(lines)
    distributed.barrier()
    os._exit(0)  # Gloo's threads can abort an ordinary exit


if __name__ == "__main__":
    main()
