"""CTC, alignment, warping and transducers: paths that move at most one slot at each step."""
