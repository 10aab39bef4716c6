"""Every use of PyTorch's Python internals, which differ by version."""
