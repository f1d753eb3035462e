"""The mathematics: losses, penalties, the objective and its certificate. Pure JAX."""
