"""What the example scripts need around a model: options, files and pictures."""
