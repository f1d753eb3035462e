"""The `softmax-jax` command. It parses options and prints; the library does the work."""

from softmax_jax.cli import interrupts

with interrupts.exiting_at_once():
    from softmax_jax.cli.group import main

__all__ = ["main"]
