"""From a syntax tree to LLVM IR. `pipeline.py` lists the passes in order."""
