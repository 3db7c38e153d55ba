"""Pure functions from Facts, a Target and data to Findings."""
