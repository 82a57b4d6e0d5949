"""Runs an op's source on shapes and attributes, which leaves its graph."""
