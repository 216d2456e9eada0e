"""The training jobs that steps.py times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    config: dict[str, object]
    batch_size: int
    length: int  # of a sequence, or of an image's side
    steps: int = 6
    views: int = 0  # for images
    precision: str = "bf16"
    recompute: bool = False
    ranks: int = 2
    threads: int = 1
    micro_batches: int = 1  # in a step
    shared_window: bool = True  # sherd's
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.batch_size % (self.ranks * self.micro_batches):
            raise ValueError("PyTorch's side needs a batch that divides evenly among ranks and micro-batches")

    @property
    def is_plain(self) -> bool:
        """Whether the model is that of plain_model.cc."""
        return "model_type" not in self.config

    def rows(self) -> int:
        """Samples in one forward on one rank."""
        return self.batch_size // self.ranks // self.micro_batches

    def flags(self) -> list[str]:
        sample = f"--objective contrastive --views {self.views} --image-size" if self.views else "--seq-len"
        return (
            f"{sample} {self.length} --batch-size {self.batch_size} --steps {self.steps} --device {self.device} "
            f"--precision {self.precision} --threads {self.threads} --recompute={self.recompute} "
            f"--micro-batch-size {self.rows()} --no-shared-window={not self.shared_window} --data synthetic --no-save"
        ).split()


def llama(layers: int, width: int, inner: int, heads: int, kv_heads: int, vocabulary: int) -> dict[str, object]:
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
    }


GPT2: dict[str, object] = {"model_type": "gpt2", "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}

QWEN2 = llama(24, 896, 4864, 14, 2, 151936) | {"model_type": "qwen2", "tie_word_embeddings": True}

JOBS = {
    "small": Job(llama(8, 192, 512, 6, 2, 256), 8, 256, steps=30),
    "gpt2": Job(GPT2, 2, 1024),
    "gpt2-fp32": Job(GPT2, 2, 1024, steps=5, precision="fp32"),
    "gpt2-threads": Job(GPT2, 2, 1024, ranks=1, threads=2),
    "long": Job(llama(30, 576, 1536, 9, 3, 49152) | {"tie_word_embeddings": True}, 2, 2048, steps=5, recompute=True),
    "views": Job({"model_type": "resnet"}, 32, 96, views=4, recompute=True),
    "plain": Job({"vocabulary": 5000, "layers": 6, "width": 320, "heads": 5}, 8, 300, steps=12),
    "gpu-small": Job(GPT2, 2, 1024, steps=60, ranks=1, device="cuda"),
    "gpu-gpt2": Job(GPT2, 32, 1024, steps=20, ranks=1, device="cuda"),
    "gpu-qwen": Job(QWEN2, 16, 1024, steps=12, ranks=1, device="cuda"),
}
