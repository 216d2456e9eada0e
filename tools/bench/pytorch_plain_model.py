"""The model of plain_model.cc, op for op."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import nn


class Norm(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x: Any) -> Any:
        centred = x - x.mean(-1, keepdim=True)
        return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * self.gain


class PlainBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.first, self.second = Norm(width), Norm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Any, mask: Any) -> Any:
        normal = self.first(x)
        queries, keys, values = (
            layer(normal).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        scores = queries @ keys.mT / keys.shape[-1] ** 0.5
        mixed = (scores + mask.to(scores.dtype)).softmax(-1) @ values
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        inner = self.up(self.second(x))
        return x + self.down(inner * inner.sigmoid())


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, length: int, sizes: dict[str, Any]) -> None:
        super().__init__()
        self.config = SimpleNamespace(vocab_size=sizes["vocabulary"])
        self.tokens = nn.Embedding(sizes["vocabulary"], sizes["width"])
        self.blocks = nn.ModuleList(PlainBlock(sizes["width"], sizes["heads"]) for _ in range(sizes["layers"]))
        self.head = nn.Linear(sizes["width"], sizes["vocabulary"])
        self.mask = torch.full((length, length), -1e4).triu(1)

    def forward(self, ids: Any) -> Any:
        x = self.tokens(ids)
        for block in self.blocks:
            x = block(x, self.mask)
        return {"logits": self.head(x)}
