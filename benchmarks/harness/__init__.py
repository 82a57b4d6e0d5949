"""The machinery that times rows. It knows no workload by name."""
