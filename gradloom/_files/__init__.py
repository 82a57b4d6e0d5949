"""Writes the files that a user asks for."""
