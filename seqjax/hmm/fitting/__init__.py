"""Fitting an HMM: from a starting model, from the data alone, or from known states."""
