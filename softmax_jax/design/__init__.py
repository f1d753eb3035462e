"""From a data set and a user's options to the problems that solvers take."""
