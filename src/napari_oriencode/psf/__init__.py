"""Point spread functions: the spline, a pupil, and what is computed from them."""
