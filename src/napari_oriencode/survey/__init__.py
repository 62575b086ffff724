"""What a movie itself tells of its camera, its PSF and its sample."""
