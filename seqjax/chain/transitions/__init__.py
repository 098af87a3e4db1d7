"""`Transition`, one step of the recursion, and the kinds of it that the library has."""
