"""LR, FM and FFM on plain arrays, which train, predict and save without TensorFlow."""
