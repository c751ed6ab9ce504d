"""What a model is, without TensorFlow: its spec, its config, its weights as arrays, and its file."""
