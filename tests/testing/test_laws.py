import jax.numpy as jnp
import numpy as np
import pytest

from seqjax import semirings as sr
from seqjax.testing import check_laws
from tests.semirings.custom import Matrices


def broken(base, **members):
    return type("Broken", (base,), members)()


def unless_zero(operation):
    """Keep the identities of `MaxPlus`, so that a later law is the first to break."""

    def mul(self, a, b):
        plain = (a == 0) | (b == 0) | jnp.isinf(a + b)
        return jnp.where(plain, a + b, operation(a, b))

    return mul


BROKEN = {
    "one structure, shape and type": broken(sr.MaxPlus, zero=lambda _, dtype: jnp.zeros(2, dtype)),
    "add is commutative": broken(sr.MaxPlus, add=lambda _, a, b: a),
    "zero is the identity of add": broken(sr.MaxPlus, zero=lambda _, t: jnp.array(-1, t)),
    "add is associative": broken(sr.Probability, add=lambda _, a, b: jnp.abs(a - b)),
    "one is the identity of mul": broken(sr.MaxPlus, one=lambda _, t: jnp.ones((), t)),
    "zero annihilates": broken(sr.MaxPlus, zero=lambda _, t: jnp.array(-1000, t)),
    "mul is associative": broken(sr.MaxPlus, mul=unless_zero(lambda a, b: (a + b) / 2)),
    "mul distributes": broken(sr.Probability, add=lambda _, a, b: a + b + a * b),
    "as `commutative` claims": broken(Matrices, commutative=True),
    "sum agrees with add": broken(sr.MaxPlus, sum=lambda _, stack: stack[0]),
    "vecmat agrees": broken(sr.Probability, vecmat=lambda _, vector, matrix: matrix @ vector),
    "divide undoes": broken(sr.MaxPlus, divide=lambda _, a, scale: a),
    "add keeps the better rank": broken(sr.MaxPlus, rank=lambda _, a: (-a,)),
}


@pytest.mark.parametrize("law", BROKEN)
def test_the_broken_law_is_named(law):
    with pytest.raises(AssertionError, match=f"breaks the law that .*{law}"):
        check_laws(BROKEN[law])


def test_the_counterexample_is_one():
    with pytest.raises(AssertionError) as failure:
        check_laws(BROKEN["add is associative"])
    lines = str(failure.value).splitlines()[1:]
    a, b, c, left, right = (float(line.split(" = ")[1]) for line in lines)
    assert left == pytest.approx(abs(abs(a - b) - c), abs=1e-6)
    assert right == pytest.approx(abs(a - abs(b - c)), abs=1e-6)
    assert left != pytest.approx(right)


def test_given_elements_reach_what_lift_does_not():
    max_times = broken(
        sr.Probability, add=lambda _, a, b: jnp.maximum(a, b), sum=lambda _, stack: stack.max()
    )
    check_laws(max_times, elements=np.linspace(0, 3, 30))
    with pytest.raises(AssertionError, match=r"identity of add.*\n  a = -1.0"):
        check_laws(max_times, elements=[2.0, -1.0])
