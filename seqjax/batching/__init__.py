"""Ragged data as rectangles of a few shapes, for queries and for fits of any size."""
