"""Reads files and data in memory as chunks of a table or of sparse rows, and writes outputs atomically."""
