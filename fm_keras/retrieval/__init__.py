"""Recommending with a trained model: exact vectors, a Faiss index, and training from positives."""
