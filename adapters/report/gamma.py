"""A picture of a gamma map."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure

from steadybeam.core.analysis.gamma import Gamma
from steadybeam.core.values.grid import Volume

_COLOURS = ListedColormap(["#d1e5f0", "#92c5de", "#f4a582", "#b2182b"])
_PLANES = {"Axial": 2, "Coronal": 1, "Sagittal": 0}


def gamma_figure(gamma: Gamma, reference: Volume, notes: Sequence[str]) -> Figure:
    """Three planes of a gamma map: those in which most points fail or, if none does, those with most points."""
    grid, values = gamma.map.grid, gamma.map.values
    telling = values > 1 if gamma.pass_percent < 100 else np.isfinite(values)
    figure = Figure((12, 4.6), layout="constrained")
    panes = figure.subplots(1, 3)
    for pane, (name, normal) in zip(panes, _PLANES.items(), strict=True):
        across, up = (axis for axis in range(3) if axis != normal)
        index = int(telling.sum((across, up)).argmax())
        (left, bottom), (right, top) = grid.bounds_mm[:, [across, up]]
        image = pane.imshow(
            values.take(index, normal).T,
            _COLOURS,
            BoundaryNorm([0, 0.5, 1 + 1e-6, 1.5, 2 + 1e-6], _COLOURS.N, clip=True),
            origin="lower",
            extent=(left, right, bottom, top),
            interpolation="nearest",
        )
        dose = reference.values.take(index, normal).T / gamma.normalisation_gy
        if min(dose.shape) > 1 and (levels := [level for level in (0.5, 0.9) if dose.min() < level < dose.max()]):
            pane.contour(grid.centres(across), grid.centres(up), dose, levels, colors="0.25", linewidths=0.6)
        pane.set(xlabel=f"{'xyz'[across]} (mm)", ylabel=f"{'xyz'[up]} (mm)")
        pane.set_title(f"{name}, {'xyz'[normal]} = {grid.centres(normal)[index]:.1f} mm")
    panes[0].invert_yaxis()  # anterior up
    figure.colorbar(image, ax=panes, shrink=0.7, label="Gamma (passes up to 1)")
    figure.suptitle(gamma.verdict)
    caption = " ".join([*notes, "Lines: 50 and 90 % of the reference. Research software, not a medical device."])
    figure.supxlabel(caption.replace("$", r"\$"), fontsize="small", wrap=True)
    return figure
