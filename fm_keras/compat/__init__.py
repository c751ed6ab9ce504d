"""What exists only to read the files and pickles of earlier releases."""
