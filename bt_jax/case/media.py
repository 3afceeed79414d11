"""The [media] table: the variants of [medium] that a sweep spans."""

import glob
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt
from pydantic import model_validator as validator

from bt_jax.case.medium import MediumTable
from bt_jax.case.table import Table
from bt_jax.core.errors import InputError
from bt_jax.io.images import natural
from bt_jax.medium import block_crops


class MediaTable(Table):
    """The media that `sweep` spans and `upscale` compares. Each is `[medium]` with one change.

    Attributes:
        images: Other images, such as `["a.tif", "scans/*.tif"]`; matches come in natural order.
        blocks: Equal blocks of each image, or of its `crop`: this many along each axis. Voxels past
            the last whole block are left out.
        seeds: Other seeds of `[medium.spheres]`.
    """

    images: list[str] = Field(default_factory=list)
    blocks: list[PositiveInt] = Field(default_factory=list)
    seeds: list[NonNegativeInt] = Field(default_factory=list)

    @validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.images or self.blocks) == bool(self.seeds):
            raise InputError("List either `images` and `blocks` (one or both), or `seeds`.")
        return self

    def require_match(self, medium: MediumTable | None) -> None:
        """Refuse a [medium] that these are no variants of."""
        if not (medium and (medium.spheres if self.seeds else medium.image)):
            source = "a [medium.spheres] table" if self.seeds else "an `image` in [medium]"
            raise InputError(f"These [media] vary {source}. Add one.")

    def variants(self, medium: MediumTable, folder: Path) -> dict[str, MediumTable]:
        """Each medium's table, under a name that says what to write in [medium] to get it."""
        if spheres := medium.spheres:
            seeded = {seed: spheres.model_copy(update={"seed": seed}) for seed in self.seeds}
            return {
                f"seed {k}": medium.model_copy(update={"spheres": s}) for k, s in seeded.items()
            }
        images = [image for pattern in self.images for image in _matches(pattern, folder)]
        tables = {}
        for image in images or [medium.image or ""]:
            whole = medium.model_copy(update={"image": image})
            if not self.blocks:
                tables[image] = whole
                continue
            with whole.opened(folder) as opened:
                crops = block_crops(opened.box(whole.crop), self.blocks)
            prefix = f"{image}, " if images else ""
            tables |= {f"{prefix}crop {c}": whole.model_copy(update={"crop": c}) for c in crops}
        return tables


def _matches(pattern: str, folder: Path) -> list[str]:
    """The paths that a pattern such as scans/*.tif stands for, in natural order."""
    expanded = Path(pattern).expanduser()
    if (folder / expanded).exists():
        return [pattern]
    if not (found := glob.glob(str(expanded), root_dir=folder)):  # noqa: PTH207 (may be absolute)
        raise InputError(f"No image matches {folder / expanded}. Check `images` in [media].")
    return sorted(found, key=natural)
