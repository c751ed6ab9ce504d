"""The linear part of a default model: a Bayesian sum of look-ups, with learnt priors and the crosses that it finds."""
