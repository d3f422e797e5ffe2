"""The `torch_npu` backend. It follows that package's source, and has not run on a device."""
