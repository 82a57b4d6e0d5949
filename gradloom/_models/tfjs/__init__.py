"""TensorFlow.js's graph models and layers models."""
