"""The same models in PyTorch, for the tests and the benchmarks. The scripts do not need them."""
