"""Small models with all that hooks tend to break."""

import hashlib

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)
        self.up = nn.Linear(8, 16)
        self.act = nn.ReLU(inplace=True)
        self.drop = nn.Dropout(0.2)
        self.down = nn.Linear(16, 8)

    def forward(self, x):
        h = self.down(self.drop(self.act(self.up(self.norm(x)))))
        h += x
        return h


class Net(nn.Module):
    """`reentrant` is None for no checkpointing."""

    def __init__(self, reentrant=None):
        super().__init__()
        self.reentrant = reentrant
        self.embed = nn.Embedding(10, 8)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.stats = nn.BatchNorm1d(5)
        self.head = nn.Linear(8, 10)

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            plain = self.reentrant is None
            x = block(x=x) if plain else checkpoint(block, x, use_reentrant=self.reentrant)
        return self.head(self.stats(x))


class Training:
    """The same run each time, unless `seed` differs."""

    def __init__(self, reentrant=None, autocast=False, wrap=lambda net: net, seed=0):
        torch.manual_seed(0)
        self.net = Net(reentrant)
        self.model = wrap(self.net)
        self.optimizer = torch.optim.AdamW(self.net.parameters())
        self.autocast = autocast
        torch.manual_seed(seed)

    def step(self, batch=4):
        tokens = torch.randint(10, (batch, 5))
        self.optimizer.zero_grad()
        with torch.autocast("cpu", enabled=self.autocast):
            logits = self.model(tokens)
        nn.functional.cross_entropy(logits.float().flatten(0, 1), tokens.flatten()).backward()
        self.optimizer.step()

    def digest(self):
        """Of every bit of the weights, the buffers and the generator."""
        tensors = [*self.net.state_dict().values(), torch.get_rng_state()]
        return hashlib.sha256(b"".join(it.numpy().tobytes() for it in tensors)).hexdigest()


def residue(net):
    """The hooks and modes that are installed, of any kind."""
    registry = vars(nn.modules.module)
    found = [name for name, it in registry.items() if name.startswith("_global_") and it]
    found += [name for name, it in net.named_parameters() if it._backward_hooks is not None]
    found += ["mode"] * torch._C._len_torch_dispatch_stack()
    check = registry.get("_has_any_global_hook")
    return found + ["patch"] * bool(check and check.__module__.startswith("dyn_prof"))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)
