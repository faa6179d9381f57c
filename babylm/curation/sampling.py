"""Samples that are balanced by origin, drawn as pandas draws them."""

import numpy as np
import pandas as pd
import pyarrow as pa

from babylm.errors import require

_KEPT = "The filtered rows are kept for the next try."


def places_by_origin(rows: pa.Table) -> dict[str, np.ndarray]:
    """The row numbers of each origin, with the origins in sorted order."""
    places = pd.DataFrame({"origin": rows["origin"].to_pandas()}).groupby("origin").indices
    return {origin: places[origin] for origin in sorted(places)}


def draw(places: np.ndarray, size: int, seed: int) -> np.ndarray:
    return pd.Series(places).sample(size, random_state=seed).to_numpy()


def balanced_sample(by_origin: dict[str, np.ndarray], total: int, seed: int) -> np.ndarray:
    require(by_origin, "the filters dropped every row. funnel.json shows which of them did.")
    each, rest = divmod(total, len(by_origin))
    smallest = min(by_origin, key=lambda origin: len(by_origin[origin]))
    most = len(by_origin[smallest]) * len(by_origin)
    require(
        not rest,
        f"num_total_samples={total} does not divide among {len(by_origin)} origins. "
        f"Choose a multiple of {len(by_origin)}, up to {most}. {_KEPT}",
    )
    require(
        total <= most,
        f"num_total_samples={total} needs {each} rows of each origin, but {smallest!r} has "
        f"{len(by_origin[smallest])} after filtering. Choose {most} or fewer. {_KEPT}",
    )
    return np.concatenate([draw(places, each, seed) for places in by_origin.values()])
