"""Makes the paper's derived data from a user's own: a module for each kind of `palix annotate`."""
