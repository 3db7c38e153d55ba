"""Index access, and the readers that turn a wheel into Facts."""
