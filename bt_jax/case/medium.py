"""The [medium] table: where the voxels come from, and how they are prepared."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic import model_validator as validator

from bt_jax.case.memory import Job, needed_memory, require_memory
from bt_jax.case.table import Table
from bt_jax.core.errors import InputError
from bt_jax.io.images import Image, open_image
from bt_jax.medium import Medium, add_buffers, coarsen, coat, refine, sphere_packing
from bt_jax.medium.phases import select
from bt_jax.runtime import machine


def _selection(chosen: Any) -> Any:
    values = chosen.values() if isinstance(chosen, dict) else chosen
    if not all(isinstance(v, int | float) for v in ([chosen] if _is_one(chosen) else values)):
        raise InputError(
            f"Give a number, a list of numbers or {{min = 0, max = 89}}, not {chosen!r}."
        )
    return chosen


def _is_one(chosen: Any) -> bool:
    return not isinstance(chosen, dict | list)


Values = Annotated[Any, AfterValidator(_selection)]


class SpheresTable(Table):
    """Overlapping spheres at random, in place of an image.

    Attributes:
        shape: Three numbers of voxels.
        diameter: In voxels.
        porosity: Spheres are added until the porosity falls to this.
        washcoat_share: The chance that a sphere is washcoat rather than inert.
        seed: The same seed gives the same packing.
    """

    shape: list[PositiveInt]
    diameter: float
    porosity: float
    washcoat_share: float
    seed: NonNegativeInt = 0


class MediumTable(Table):
    """An image or a packing, and the steps that prepare it, in the order in which they apply.

    Attributes:
        image: A file or a folder of slices.
        spheres: A table that generates the medium, in place of `image`.
        voxel_size: The edge of a voxel as read.
        axis: The direction of flow, as an axis of the array as read. The inlet is at index 0.
        pore: The image's values in the pores: `0`, `[0, 3]` or `{min = 0, max = 89}`, ends
            included. An image needs it.
        inert: The same for the inert solid.
        washcoat: The same for the washcoat.
        materials: More porous materials, each with its values, such as `{top = 200}`.
        shape: Of a raw file.
        dtype: Of a raw file, as NumPy names it.
        array: Which of an archive's arrays to read.
        crop: For each axis `[first, last]`, the last index excluded.
        coarsen: Merges this many voxels along each axis into one, and keeps each phase's volume.
        refine: Splits each voxel into this many along each axis.
        coat: Turns the pores nearest to the solid into washcoat, this share of the sample's volume.
        buffers: The open slices to add before the inlet and after the outlet.
    """

    image: str | None = None
    spheres: SpheresTable | None = None
    voxel_size: PositiveFloat
    axis: int = 0
    pore: Values = None
    inert: Values = None
    washcoat: Values = None
    materials: dict[str, Values] = Field(default_factory=dict)
    shape: list[PositiveInt] | None = None
    dtype: str | None = None
    array: str | None = None
    crop: list[list[int]] | None = None
    coarsen: PositiveInt = 1
    refine: PositiveInt = 1
    coat: float = 0.0
    buffers: list[NonNegativeInt] = Field(default=[0, 0], min_length=2, max_length=2)

    @validator(mode="after")
    def _one_source(self) -> Self:
        if (self.image is None) == (self.spheres is None):
            raise InputError("Give either `image` or a [medium.spheres] table.")
        if self.image is not None and self.pore is None:
            raise InputError("State which of the image's values are `pore`.")
        extra = self.stated(
            "pore", "inert", "washcoat", "materials", "shape", "dtype", "array", "crop"
        )
        if self.spheres and extra:
            raise InputError(f"Remove {', '.join(extra)}: only an image takes that.")
        return self

    def stages(self, folder: Path, *, check: bool = True) -> Iterator[tuple[str, Medium]]:
        """The medium as read, and after each step. `check` refuses one that cannot be solved."""
        with self._admitted(folder, "flow" if check else "reading") as build:
            medium = build()
        yield "generated" if self.spheres else "as read", medium
        if self.coarsen > 1:
            yield f"coarsen {self.coarsen}", (medium := coarsen(medium, self.coarsen))
        if self.refine > 1:
            yield f"refine {self.refine}", (medium := refine(medium, self.refine))
        if self.coat:
            yield f"coat {self.coat:g}", (medium := coat(medium, self.coat))
        if any(self.buffers):
            yield f"buffers {self.buffers}", add_buffers(medium, *self.buffers)

    def prepared(self, folder: Path, check: bool = True) -> Medium:
        """The medium after the last step."""
        *_, (_, medium) = self.stages(folder, check=check)
        return medium

    def opened(self, folder: Path) -> AbstractContextManager[Image]:
        """The image, not yet decoded."""
        layout = self.model_dump(include={"shape", "dtype", "array"})
        return open_image(folder / Path(self.image or "").expanduser(), **layout)

    def require_room(self, folder: Path, job: Job) -> None:
        """Refuse what cannot fit: from the shape, and where that leaves doubt, a rough porosity."""
        with self._admitted(folder, job):
            pass

    @contextmanager
    def _admitted(self, folder: Path, job: Job) -> Iterator[Callable[[], Medium]]:
        """The means to make the medium, if there is room for `job` on it."""
        grid: dict[str, Any] = {"voxel_size": self.voxel_size, "axis": self.axis}
        if spheres := self.spheres:
            self._require_room(job, spheres.shape, lambda: spheres.porosity)
            yield lambda: sphere_packing(**spheres.model_dump(), **grid)
            return
        phases = self.model_dump(include={"pore", "inert", "washcoat", "materials"})
        with self.opened(folder) as image:
            box = image.box(self.crop)
            shape = [part.stop - part.start for part in box]
            self._require_room(job, shape, lambda: self._sampled_porosity(image, box))
            yield lambda: Medium.from_image(image.decode(box), **phases, **grid)

    def _sampled_porosity(self, image: Image, box: tuple[slice, ...]) -> float:
        """That of about eight slices."""
        step = max(1, (box[0].stop - box[0].start) // 8)
        slices = slice(box[0].start + step // 2, box[0].stop, step)
        return float(select(image.decode((slices, *box[1:])), self.pore).mean())

    def _require_room(self, job: Job, shape: list[int], porosity: Callable[[], float]) -> None:
        prepared = [n * self.refine // self.coarsen if n > 1 else 1 for n in shape]
        prepared[self.axis % len(shape)] += sum(self.buffers)
        voxels = math.prod(prepared)
        require_memory("reading", math.prod(shape))
        require_memory(job, voxels)
        if needed_memory(job, voxels, voxels) > machine.memory():
            flowing = 0.7 * max(porosity() - self.coat, 0)  # some pores may be sealed
            require_memory(job, voxels, flowing * voxels)
