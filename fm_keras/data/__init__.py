"""Encoded rows for training, in memory or on disk."""
