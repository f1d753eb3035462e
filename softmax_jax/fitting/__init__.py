"""One fitted model, or a path of them."""
