"""Public TensorFlow.js models, natively and as WebAssembly, against TensorFlow.js itself."""
