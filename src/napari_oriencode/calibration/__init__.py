"""From a bead z-stack to a spline PSF."""
