"""Kinds of data. Each owns its contractions, so that solvers need not know how it is stored."""
