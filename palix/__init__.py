"""An open, trainable PaLI-X. Importing this package loads nothing heavy."""
