"""Container builders and the container runtime."""
