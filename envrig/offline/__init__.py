"""An agent, a designer and a miner that need no language model and know no benchmark."""
