"""Checks that read the data and warn: drift, leaks and outliers. None of them changes a score."""
