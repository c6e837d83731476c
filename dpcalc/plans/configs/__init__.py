"""What else in a job's config could override or disable the values that a plan reads."""
