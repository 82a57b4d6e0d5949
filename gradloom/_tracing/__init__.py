"""Turns a Python function into a graph."""
