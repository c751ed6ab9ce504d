"""Compiled per-row AdaGrad on NumPy arrays. No TensorFlow."""
