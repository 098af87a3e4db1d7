"""Sharpen rough labels on two photographs with the dense CRF."""

import numpy as np
from matplotlib.image import imread

from experiments.datasets import fetch
from experiments.plotting import figure
from seqjax import graph

TRUST = 0.7


def load(number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return a photograph, its rough labels, their colours and their scores. Black is unknown."""
    image, rough = (imread(fetch(f"images/{name}{number}.png"))[..., :3] for name in ("im", "anno"))
    colours = np.unique(rough[rough.any(-1)], axis=0)
    marked = (rough[..., None, :] == colours).all(-1)
    return (
        255 * image,
        rough,
        colours,
        np.log(np.where(marked, TRUST, (1 - TRUST) / (len(colours) - 1))),
    )


def refine(image: np.ndarray, unary: np.ndarray) -> np.ndarray:
    """Run five iterations with a smoothing kernel and an appearance kernel."""
    smooth = graph.gaussian_kernel(image, position=3)
    alike = graph.gaussian_kernel(image, position=80, color=13)
    return np.asarray(graph.dense_crf(unary, [smooth, alike], [3, 10])).argmax(-1)


def main() -> None:
    """Draw each photograph with its labels before and after."""
    with figure("photographs", 2, 3) as rows:
        for number, panels in enumerate(rows, 1):
            image, rough, colours, unary = load(number)
            pictures = {
                "Photograph": image / 255,
                "Before": rough,
                "After": colours[refine(image, unary)],
            }
            for panel, (name, picture) in zip(panels, pictures.items(), strict=True):
                panel.imshow(picture)
                panel.set(title=name, xticks=[], yticks=[])


if __name__ == "__main__":
    main()
