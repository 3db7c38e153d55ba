"""`build --warm`: an image that already holds what its engine compiles at the first start."""
