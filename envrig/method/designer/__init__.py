"""The designers, which diagnose failures and propose wrappers."""
