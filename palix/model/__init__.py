"""PaLI-X as plain PyTorch modules. Nothing here knows Lightning or an objective."""
