"""An agent, a designer and a miner that ask a language model, and the client that reaches it."""
