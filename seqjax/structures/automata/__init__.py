"""Finite automata, and the chains that they constrain."""
