"""Training with nothing to tune: what the estimators, the command line and `compare` run. No TensorFlow."""
