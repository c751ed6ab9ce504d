"""The `.keras` file, read and written without Keras."""
