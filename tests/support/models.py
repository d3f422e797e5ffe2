"""Tiny healthy models of the families that people train, with random weights."""

import torch
import transformers

VOCABULARY, BATCH, LENGTH = 64, 4, 8
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
_DECODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": LENGTH,
}


def _text(generator):
    """Sequences of which the first is padded, so that the model makes a real attention mask."""
    ids = torch.randint(1, VOCABULARY, (BATCH, LENGTH), generator=generator)
    mask = torch.ones_like(ids)
    mask[0, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def _images(generator):
    return {
        "pixel_values": torch.randn(BATCH, 3, 32, 32, generator=generator),
        "labels": torch.randint(10, (BATCH,), generator=generator),
    }


# The class, by name since transformers imports each on first use; its configuration; its data.
_FAMILIES = {
    "gpt2": (
        "GPT2LMHeadModel",
        {
            "vocab_size": VOCABULARY,
            "n_positions": LENGTH,
            "n_embd": 32,
            "n_layer": 2,
            "n_head": 4,
            "bos_token_id": 0,
            "eos_token_id": 0,
        },
        _text,
    ),
    "llama": ("LlamaForCausalLM", _DECODER, _text),
    "t5": (
        "T5ForConditionalGeneration",
        {
            "vocab_size": VOCABULARY,
            "d_model": 32,
            "d_kv": 8,
            "d_ff": 64,
            "num_layers": 2,
            "num_heads": 4,
            "decoder_start_token_id": 0,
        },
        _text,
    ),
    "moe": (
        "MixtralForCausalLM",
        dict(_DECODER, num_local_experts=4, num_experts_per_tok=2, output_router_logits=True),
        _text,
    ),
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1], "num_labels": 10},
        _images,
    ),
}
NAMES = list(_FAMILIES)


def build(name, dtype=torch.float32, **options):
    """Returns a model in training mode, and `loss(step)`, which runs it on that step's batch.

    Weights and batches are the same in every call. `options` go to the model's configuration, as
    `attn_implementation="eager"` does.
    """
    class_name, settings, draw = _FAMILIES[name]
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings | options)).to(dtype).train()

    def loss(step=0):
        batch = draw(torch.Generator().manual_seed(step))
        return model(
            **{key: it.to(dtype) if it.is_floating_point() else it for key, it in batch.items()}
        ).loss

    return model, loss
