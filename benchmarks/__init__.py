"""Gradloom against PyTorch and JAX. `sets` holds the workloads and `harness` times them."""
