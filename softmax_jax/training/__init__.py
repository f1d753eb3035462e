"""From a data set to one fitted model, or to a path of them."""
