"""One quick start of the real engine with a model at full size, on the simulated GPU."""
