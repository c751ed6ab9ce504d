"""Automatic training, which tunes the hyperparameters on a validation set. `train.py` is its way in."""
