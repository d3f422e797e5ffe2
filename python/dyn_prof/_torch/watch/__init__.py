"""Watchpoints: hands the job's tensors to Rust, which judges them."""
