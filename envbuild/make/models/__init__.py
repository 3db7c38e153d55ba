"""The part of `make` that finds a stack for the user's models."""
