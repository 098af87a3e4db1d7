"""A pytest plugin that runs hmmlearn's own tests, from its package, on seqjax's estimators.

`python -m pytest -p tests.estimators.as_hmmlearn --pyargs hmmlearn.tests -k "not scaling"`
"""

import hmmlearn.hmm

from seqjax import estimators


def start(self, X, lengths=None):
    """Stand in for `_init`, by a fit with no iteration."""
    n_iter, self.n_iter = self.n_iter, 0
    self.fit(X)
    self.n_iter = n_iter


def pytest_configure(config):
    for name in estimators.__all__:
        estimator = getattr(estimators, name)
        estimator._init, estimator._check = start, lambda self: self.model_
        setattr(hmmlearn.hmm, name, estimator)
