"""Walks the loop IR, and prints it as LLVM IR. `backend.py` says what another language needs."""
