"""Arrays in, arrays out: unfoldings, products, contractions and subspaces."""
