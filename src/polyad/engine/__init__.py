"""The one loop that runs every solver, and the record of a fit."""
