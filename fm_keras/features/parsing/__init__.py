"""What a cell's text means: a token, a number, a date or a list."""
