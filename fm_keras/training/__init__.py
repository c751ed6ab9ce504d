"""The one training loop, the engine interface that it drives, and its callbacks. No TensorFlow."""
