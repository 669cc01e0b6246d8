"""The decompositions."""
