"""The store, the report, skill banks and the exports."""
