"""Runs the command line as `python -m fm_keras`."""

from fm_keras.cli import main

main()
