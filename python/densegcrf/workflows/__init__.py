"""Whole jobs, as functions that a script can call just as the command line does."""
