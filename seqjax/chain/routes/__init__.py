"""The ways to compute forward-backward, their checks, and the choice among them."""
