"""The derived half of the matrix: load, select, refresh and render."""
