"""Judge skills and banks on dev tasks: the audit, and the promotion gate."""
