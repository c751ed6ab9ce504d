"""Fitted column encoders, one for each role, and the interface that a model needs from its encoder."""
