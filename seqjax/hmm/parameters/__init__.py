"""The values that each parameter may take (its range), and priors on them."""
