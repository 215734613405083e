"""Parquet files between stages, and the DuckDB store built from them."""
