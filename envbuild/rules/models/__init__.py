"""The rules about a model on an engine release."""
