"""The effort of `auto` under `Config.brief_search` (`python -m benchmarks.estimator`).

On nine dense sets, from iris to 5,000 × 784, one start and these rounds had 0% to 10% less inertia than scikit-learn's
one start. A second start and a patience of 2 gained at most 0.1% more, and took up to 60% longer.
"""

MAX_ROUNDS, PATIENCE = 4, 1
