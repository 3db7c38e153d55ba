"""A simulated GPU: stand-ins for NVIDIA's documented APIs. It needs only the standard library."""
