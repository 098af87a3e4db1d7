"""The emission families, one to a file."""
