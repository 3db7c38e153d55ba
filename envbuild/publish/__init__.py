"""Pushing verified images, with their SBOM, report and catalogue entry."""
