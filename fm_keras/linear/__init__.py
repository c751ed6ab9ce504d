"""The linear part of a default model: a sum of look-ups, with priors by empirical Bayes and the crosses it finds."""
