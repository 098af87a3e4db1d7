"""Timings beside peers, each taken after checking that the answers agree."""
