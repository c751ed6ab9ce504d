"""The Keras model that the builders return, with its engine, its sparse updates and its distributed training."""
