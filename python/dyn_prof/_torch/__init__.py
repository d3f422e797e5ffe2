"""The PyTorch adapters. Nothing imports these until a capture needs them."""
