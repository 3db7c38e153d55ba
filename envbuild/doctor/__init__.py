"""From a pasted report or a live environment to the cause and a fix."""
