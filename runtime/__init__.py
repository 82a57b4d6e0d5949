"""Loads and calls machine code. It knows nothing of the language or the compiler's passes."""
