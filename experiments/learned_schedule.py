"""A schedule learned by gradient descent through training, against the best constant rate."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import softmax_jax as sj
from experiments.common import Finding, main, panels

STEPS, BATCH_SIZE, SEEDS = 100, 16, 32
RATES = sj.log_range(0.5, 32, 25)
KNOTS = np.linspace(0, STEPS - 1, 12)  # The logarithm of the rate is linear between these steps.


def run(data: str = "digits", updates: int = 60) -> Finding:
    X, y = sj.load(data).arrays()
    thirds = np.array_split(np.random.default_rng(0).permutation(len(y)), 3)
    X = X - X[thirds[0]].mean(axis=0)  # Otherwise good rates are chaotic, and gradients are noise.
    train, validation, test = ((X[rows], y[rows]) for rows in thirds)
    start = jnp.zeros((X.shape[1], y.max() + 1))

    def trained(log_rates: jax.Array, seed: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        return sj.train(
            start,
            *train,
            lr=1.0,
            schedule=lambda step, steps: jnp.exp(jnp.interp(step, KNOTS, log_rates)),
            batch_size=BATCH_SIZE,
            steps=STEPS,
            seed=seed,
            record={"test_loss": lambda theta: sj.loss(theta, *test)},
            record_at=2,
        )

    over_seeds = jax.vmap(trained, in_axes=(None, 0))

    @jax.jit
    def validation_loss(log_rates: jax.Array, seeds: jax.Array) -> jax.Array:
        thetas, _ = over_seeds(log_rates, seeds)
        return jax.vmap(lambda theta: sj.loss(theta, *validation))(thetas).mean()

    # Every update sees new seeds, or the schedule would fit their particular minibatches.
    tuning_seeds, test_seeds, *batches = np.arange((updates + 2) * SEEDS).reshape(-1, SEEDS)
    constants = [jnp.log(np.full(len(KNOTS), lr)) for lr in RATES]
    constant = learned = min(constants, key=lambda one: validation_loss(one, tuning_seeds))
    optimizer = optax.adam(0.05)
    state, gradient = optimizer.init(learned), jax.jit(jax.grad(validation_loss))
    for seeds in batches:
        change, state = optimizer.update(gradient(learned, seeds), state)
        learned = learned + change

    schedules = {"best constant": constant, "learned": learned}
    curves = {name: over_seeds(one, test_seeds)[1] for name, one in schedules.items()}
    figure, (rates, losses) = panels("The schedules", "On new rows and new seeds")
    for name, log_rates in schedules.items():
        rates.plot(KNOTS, np.exp(log_rates), ".-", label=name)
    rates.set(xlabel="step", ylabel="learning rate", ylim=(0, None))
    final = {name: one["test_loss"][:, -1] for name, one in curves.items()}
    sj.plot_curves(*curves.values(), labels=list(curves), ax=losses)
    losses.set(ylim=final["learned"].mean() * np.array([0.8, 2]))
    return {
        "constant_lr": np.exp(constant[0]),
        "learned_lr": np.exp(learned),
        "test_loss": {name: loss.mean() for name, loss in final.items()},
        "seeds_won": (final["learned"] < final["best constant"]).sum(),
    }, figure


if __name__ == "__main__":
    main(run)
