"""Generated sweeps over a setting, and the values that their plots should show."""

import numpy as np

from histories import HOSTILE, STEPS, write_run

RATES, WIDTHS, SEEDS = (1e-4, 1e-3, 1e-2, 1e-1), (32, 128), (0, 1, 2)
HUGE, DIVERGED, RUNNING = (1e-1, 32, 0), (1e-1, 128, 1), (1e-4, 128, 2)  # Rate, width and seed.


def loss_curve(rate, width, seed):
    final = 0.3 + 0.1 * (np.log10(rate) + 2.3) ** 2 + 4 / width + 0.03 * seed**2
    return (1e9 if (rate, width, seed) == HUGE else 1) * (final + np.exp(-STEPS / 100))


def seeds_at(rate, width, step=500):
    """The losses of the seeds that finished."""
    finished = (seed for seed in SEEDS if (rate, width, seed) not in (DIVERGED, RUNNING))
    return np.array([loss_curve(rate, width, seed)[step == STEPS][0] for seed in finished])


def write_grid(folder):
    """Its runs are not in the order of their rates."""
    jobs = [(rate, width, seed) for rate in RATES[::-1] for width in WIDTHS for seed in SEEDS]
    for number, job in enumerate(jobs):
        (rate, width, seed), loss = job, loss_curve(*job)
        status = {DIVERGED: "diverged", RUNNING: "interrupted"}.get(job, "finished")
        config = {"seed": seed, "optimizer": {"learning_rate": rate, "beta": 0.9}}
        config["model"] = {"width": width}
        curves = {"eval/losses/total": loss, "norms/stem": 2 * loss}
        write_run(folder / str(number), curves, status=status, config=config)
    return folder


def write_search(folder):
    """Returns each trial's sampled rate, its optimizer and its loss. The dropout is sampled too."""
    random, trials = np.random.default_rng(0), []
    for number in range(12):
        rate, name = float(10 ** random.uniform(-5, -1)), ("adam", HOSTILE)[number % 2]
        loss = loss_curve(rate, 32, 0)
        config = {"optimizer": {"learning_rate": rate, "name": name}, "dropout": random.uniform()}
        write_run(folder / str(number), {"eval/losses/total": loss}, config=config)
        trials.append((rate, name, loss[-1]))
    return trials
