"""Bayesian linear models, fitted one table of weights at a time."""
