"""Ahead-of-time compilation: lowered functions in, an object file and its companions out."""
