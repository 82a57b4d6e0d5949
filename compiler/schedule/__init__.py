"""Decides which stages share a kernel, and how each is tiled."""
