"""The loop IR, and the lowering of scheduled kernels to it."""
