"""The accountant for Opacus, which records the updates that really happen and refuses those with no bound."""
