"""What surrounds an environment: its checks, its containers, and serving it."""
