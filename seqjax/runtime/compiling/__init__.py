"""How functions are compiled: cheaply for a small job, with tuning for a large one, and once."""
