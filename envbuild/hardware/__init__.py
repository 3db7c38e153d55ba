"""GPU architectures and names, CUDA releases, drivers and local detection."""
