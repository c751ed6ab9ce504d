"""Turns raw columns into entries, each a field, a feature id and a value: parsing, role inference and encoders."""
