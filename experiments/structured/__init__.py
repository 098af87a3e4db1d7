"""Studies of structures and graphs, each beside a plain chain or a plain HMM."""
