"""The levels loaded and served, and what explains a failure."""
