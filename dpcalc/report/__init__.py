"""From results to what people read. A builder makes a `Report`, and a writer prints it."""
