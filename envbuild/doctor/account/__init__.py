"""Which of a report's text is understood. Only a report that is understood in full can be called clean."""
