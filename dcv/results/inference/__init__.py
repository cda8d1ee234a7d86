"""How far a score can be trusted: the method that suits the splits, and its interval."""
