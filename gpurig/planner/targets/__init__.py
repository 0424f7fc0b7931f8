"""One module for each kind of machine that a stack can ask for."""
