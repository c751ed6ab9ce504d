"""Models whose weights are Keras variables: the model class, its engine, its feeds, and several workers."""
