"""The wrappers, and the choice of a speed for each call."""
