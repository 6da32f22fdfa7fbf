"""What `palix.load` gives: a model to ask, what it takes, and what it returns."""
