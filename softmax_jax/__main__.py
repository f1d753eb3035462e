"""`python -m softmax_jax` is the `softmax-jax` command."""

from softmax_jax.cli import main

main()
