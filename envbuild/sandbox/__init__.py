"""Runs a program with no network, and with no files and variables but those that it is given."""
