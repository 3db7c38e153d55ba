"""From a pasted report, or an installed environment, to the cause and a sound stack."""
