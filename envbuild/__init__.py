"""Pinned, verified LLM engine environments that can run on a given GPU and driver."""

__version__ = "0.1.0"
