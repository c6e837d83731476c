"""Other libraries' accountants, as cross-checks. They run in a separate process with hard limits."""
