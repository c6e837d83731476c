"""Plan files, and the configs and saved accountants that they point at. What is unclear is refused."""
