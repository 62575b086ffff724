"""A trained model, and running it over a movie."""
