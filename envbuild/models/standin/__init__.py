"""A model's stand-in for a rehearsal: its own config with few layers, and none of its weights."""
