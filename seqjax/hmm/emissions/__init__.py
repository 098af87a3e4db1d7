"""The emission families, and what they share."""
