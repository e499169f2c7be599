"""Learning from a drive that has no ground truth."""
