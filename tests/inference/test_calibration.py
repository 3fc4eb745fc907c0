"""Each engine's posterior gives the true parameters uniform ranks."""

import pytest

from tests.calibration import CASES, narrowed, simulate, uniformity

N_SIMULATIONS = {"exact": 100, "laplace-mh": 60, "laplace": 40, "gibbs": 30, "hmc": 30}
QUICK = [case for case in CASES if case != "LDA, unlabelled rows and gaps"]  # the benchmark has all


@pytest.fixture(scope="module", params=QUICK)
def simulations(request):
    return simulate(request.param, N_SIMULATIONS[CASES[request.param][0]], thinning=3)


def test_ranks_are_uniform(simulations):
    assert uniformity(*simulations) > 0.01


def test_the_check_catches_a_posterior_half_as_wide(simulations):
    truth, draws = simulations
    assert uniformity(truth, narrowed(draws, 0.5)) < 1e-3
