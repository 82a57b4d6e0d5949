"""Turns a graph into a native call, and keeps the code for the next one."""
