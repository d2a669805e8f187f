"""Bald Hawk optimisation: a bald eagle's search, whose swoop is averaged with a hawk's besiege.

Equation numbers are those of the ALNN-EmR paper. Each phase moves the whole flock at once, and a
bird keeps a move only if it is better.
"""

from collections.abc import Callable

import numpy as np

GAMMA = 2.0  # the reach of a move, and half turns of the spiral
TURNS = 1.0  # the paper's P
PULL = 1.0  # the paper's k1 and k2


def _unit(values: np.ndarray) -> np.ndarray:
    return values / np.abs(values).max()


def minimise(
    cost: Callable[[np.ndarray], np.ndarray],
    dimensions: int,
    birds: int,
    rounds: int,
    random: np.random.Generator,
    hawk: float = 0.5,
) -> tuple[np.ndarray, float]:
    """The best point found in [-1, 1] on every axis, and its cost.

    `cost` takes (birds, dimensions), and is called `1 + 3 * rounds` times. `hawk` is the besiege's
    share of the last move.
    """
    flock = random.uniform(-1, 1, (birds, dimensions))
    costs = np.array(cost(flock), float)

    def attempt(moved: np.ndarray) -> None:
        moved = moved.clip(-1, 1)
        found = cost(moved)
        better = found < costs
        flock[better], costs[better] = moved[better], found[better]

    def each() -> np.ndarray:
        return random.random((birds, 1))

    for done in range(rounds):
        # Select a space (eq. 5).
        towards_mean = GAMMA * random.random(flock.shape) * (flock.mean(0) - flock)
        attempt(flock[costs.argmin()] + towards_mean)
        # Search it in a spiral (eq. 6).
        angle = GAMMA * np.pi * each()
        radius = angle + TURNS * each()
        along = _unit(radius * np.sin(angle)) * (flock - np.roll(flock, -1, 0))
        attempt(flock + along + _unit(radius * np.cos(angle)) * (flock - flock.mean(0)))
        # Swoop, and besiege a prey whose energy runs out (eq. 7 and 8).
        best, angle = flock[costs.argmin()], GAMMA * np.pi * each()
        swoop = each() * best + _unit(angle * np.sinh(angle)) * (flock - PULL * flock.mean(0))
        swoop += _unit(angle * np.cosh(angle)) * (flock - PULL * best)
        energy = 2 * random.uniform(-1, 1, flock.shape) * (1 - done / rounds)
        besiege = (best - flock) + best - energy * np.abs(best - flock)
        attempt((1 - hawk) * swoop + hawk * besiege)
    return flock[costs.argmin()], float(costs.min())
