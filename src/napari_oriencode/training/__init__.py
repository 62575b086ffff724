"""Survey of the movie, losses and the training loop."""
