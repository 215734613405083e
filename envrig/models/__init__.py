"""`Model`, its prompts, and the client that reaches a provider."""
