"""The store, the report and the exports."""
