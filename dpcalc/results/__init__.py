"""What the functions return. A result's attributes are the keys of its JSON."""
