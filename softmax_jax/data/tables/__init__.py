"""From cells and headers to typed columns."""
