"""One module per DVC stage, run as `python -m envrig.stages.NAME`."""
