"""Prints the loop IR in the upstream dialects of MLIR."""
