"""The two transformers that dumps, watchpoints and operator checks are measured on."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import dyn_prof
import torch
from torch import Tensor, nn
from torch.nn import functional

TOKENS = 256
HEADS = 4
# Width, sequences in a batch, and tokens in a sequence.
SIZES = {"small": (64, 4, 32), "wide": (256, 8, 128)}


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention_in = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.gelu = nn.GELU()
        self.down = nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(0.0)

    def forward(self, stream: Tensor) -> Tensor:
        packed = self.attention_in(self.attention_norm(stream)).unflatten(-1, (3, HEADS, -1))
        query, key, value = packed.permute(2, 0, 3, 1, 4).unbind()
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        stream = stream + self.attention_out(mixed.transpose(1, 2).flatten(2))
        output: Tensor = stream + self.dropout(self.down(self.gelu(self.up(self.mlp_norm(stream)))))
        return output


class Transformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, width)
        self.layers = nn.ModuleList([Layer(width) for _ in range(4)])
        self.norm = nn.LayerNorm(width)
        self.logits = nn.Linear(width, TOKENS)

    def forward(self, tokens: Tensor) -> Tensor:
        stream = self.embedding(tokens)
        for layer in self.layers:
            stream = layer(stream)
        logits: Tensor = self.logits(self.norm(stream))
        return logits


def training_step(size: str) -> Callable[[], None]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    width, *shape = SIZES[size]
    model = Transformer(width)
    optimizer = torch.optim.AdamW(model.parameters())
    tokens, targets = torch.randint(TOKENS, shape), torch.randint(TOKENS, shape)

    def train() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()
        optimizer.step()

    for _ in range(3):
        train()
    return train


def slowdown(
    size: str, train: Callable[[], None], under: Callable[[], AbstractContextManager[object]]
) -> tuple[float, float]:
    """How many times the CPU time of a few steps grows within `under()`, and a plain one's ms.

    It counts all threads, and entering and leaving. It is the median of interleaved rounds.
    """

    steps = 5 if size == "small" else 2

    def run() -> None:
        for _ in range(steps):
            train()
            dyn_prof.step()

    rounds = []
    for _ in range(11):
        started = time.process_time()
        run()
        middle = time.process_time()
        with under():
            run()
        rounds.append(((time.process_time() - middle) / (middle - started), middle - started))
    ratios, plain = zip(*rounds, strict=True)
    return statistics.median(ratios), statistics.median(plain) * 1e3 / steps
