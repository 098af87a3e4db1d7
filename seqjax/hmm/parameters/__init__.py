"""What values each parameter may take, and what is believed of it."""
