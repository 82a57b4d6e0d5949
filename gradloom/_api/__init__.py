"""The objects and functions that `gradloom` offers, one to a module."""
