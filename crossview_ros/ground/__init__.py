"""What the cameras see of the ground, as if from above."""
