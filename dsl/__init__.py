"""The Loom language: its grammar, syntax tree, diagnostics and op library."""
