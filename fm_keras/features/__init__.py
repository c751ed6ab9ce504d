"""Fitted encoders: columns to (field, feature id, value) entries. No TensorFlow."""
