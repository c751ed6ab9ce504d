"""Sampled softmax for a two-tower model, whose towers are sums of embeddings. Read `plain.py` first."""
