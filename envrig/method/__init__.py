"""The steps of an experiment, as functions of one seed and round."""
