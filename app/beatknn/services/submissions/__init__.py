"""Methods, their attempts and their verdicts."""
