"""Reading data, turning it into features and labels, and splitting it. Needs no JAX."""
