"""Exported code against the JIT, and its WebAssembly build against TensorFlow.js."""
