"""What classifiers, taggers and embedders share when they learn from a --teacher."""
