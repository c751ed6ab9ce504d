"""SavedModels for TF Serving, with the encoder in the graph."""
