"""Resolver adapters and the search for the newest sound stack."""
