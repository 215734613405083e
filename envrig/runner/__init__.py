"""Jobs, worker processes, the journal and the budget."""
