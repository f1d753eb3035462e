"""From a user's columns to a matrix, by a recipe that is learned in training."""
