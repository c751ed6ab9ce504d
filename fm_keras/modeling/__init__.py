"""What a model is, whoever holds its weights: its recipe, its description, and the defaults. No TensorFlow."""
