"""From files to rows of the store. `importer.import_logs` is the way in."""
