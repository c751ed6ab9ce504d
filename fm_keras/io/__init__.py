"""Files to tables or sparse rows, in chunks. No TensorFlow."""
