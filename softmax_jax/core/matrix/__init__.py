"""Dense, sparse and streamed rows, and the products with a block of them."""
