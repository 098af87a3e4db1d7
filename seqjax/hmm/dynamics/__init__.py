"""How an HMM moves between states: by a table, under inputs, after stays, or in continuous time.

`dynamics(model)` picks the class, and no other module asks which kind a model is.
"""

from typing import Any

from seqjax.hmm.dynamics.base import Dynamics
from seqjax.hmm.dynamics.continuous import Continuous
from seqjax.hmm.dynamics.driven import InputDriven
from seqjax.hmm.dynamics.durations import ParametricDurations, WithDurations


def dynamics(model: Any) -> Dynamics:
    """Return the dynamics of an `HMM`."""
    fields = "log_transition", "log_intensities", "input_weights", "log_durations", "stays"
    match [name.removeprefix("log_") for name in fields if getattr(model, name) is not None]:
        case ["transition"]:
            return Dynamics(model)
        case ["transition", "input_weights"]:
            return InputDriven(model)
        case ["transition", "durations"]:
            return WithDurations(model)
        case ["transition", "stays"]:
            return ParametricDurations(model)
        case ["intensities"] | ["intensities", "input_weights"]:
            return Continuous(model)
        case given:
            raise ValueError(
                f"the model has {' and '.join(given) or 'no transition'}; give it a transition "
                "with either input_weights or durations, or else intensities"
            )
