"""Differentiation in reverse and in forward mode, each a function from graph to graph."""
