"""Three public panels as long data frames, with a row for each subject and time."""

import numpy as np
import pandas as pd
import rdata

from experiments.datasets import fetch


def _read(file: str, name: str) -> pd.DataFrame:
    return rdata.read_rda(fetch(f"panels/{file}.rda"), default_encoding="ascii")[name]


def cav() -> pd.DataFrame:
    """Return the examinations of 622 heart recipients (Jackson's msm), with states from 0."""
    frame = _read("msmdata", "cav")
    return frame.assign(state=frame.state - 1)


def psid() -> pd.DataFrame:
    """Return seven years of 1,446 women's fertility and work (LMest), indexed by (id, time)."""
    return _read("PSIDlong", "PSIDlong").set_index(["id", "time"])


def biofam() -> pd.DataFrame:
    """Return the family lives of 2,000 Swiss from 15 to 30 (seqHMM), indexed by (id, age)."""
    channels = _read("biofam3c", "biofam3c")
    names = "married", "children", "left"
    columns = {name: np.reshape(channels[name], (16, 2000)).T.ravel() for name in names}
    index = pd.MultiIndex.from_product([range(2000), range(15, 31)], names=["id", "age"])
    return pd.DataFrame(columns, index)
