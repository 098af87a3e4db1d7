"""Higher orders, segments and hidden states, each reduced to a chain over more states."""
