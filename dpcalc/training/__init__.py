"""Data, models, noise mechanisms and the one training loop. Alone imports torch."""
