"""A small Hugging Face model in a plain loop, with the fault that the file `fault` names."""

import os
import time
from pathlib import Path

import dyn_prof
import torch
import transformers

SECONDS = 0.4
fault = ""


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def decode_batch():
    spin(SECONDS)


def multiply(seconds):
    end, square = time.perf_counter() + seconds, torch.ones(300, 300)
    while time.perf_counter() < end:
        square @ square


class SlowGradient(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        time.sleep(SECONDS)
        return gradient


def plant(module, name, change):
    forward = module.forward
    module.forward = lambda x: change(forward(x)) if fault == name else forward(x)


torch.manual_seed(0)
config = transformers.GPT2Config(vocab_size=256, n_positions=64, n_embd=64, n_layer=4, n_head=4)
model = transformers.GPT2LMHeadModel(config)
plant(model.transformer.h[2].mlp, "forward", lambda x: multiply(SECONDS) or x)
plant(model.transformer.h[1].ln_2, "backward", SlowGradient.apply)
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(256, (4, 64))

dyn_prof.init(os.environ["DIR"])
while True:
    fault = Path("fault").read_text()
    if fault == "line":
        decode_batch()
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    dyn_prof.step()
