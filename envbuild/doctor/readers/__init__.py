"""One module for each kind of text that people paste. Each turns its lines into claims."""
