"""An experiment folder: its files, its DVC pipeline and its saved runs."""
