"""Datasets for WebDataset's tar shards: one that streams them, and one with random access."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils.data import Dataset

from torchdali.core.arguments import one_of, sample_index
from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.core.plurals import counted
from torchdali.datasets.identified import Identified
from torchdali.datasets.image.tabular import ImageRows, Tabular
from torchdali.datasets.shards.catalog import ShardCatalog
from torchdali.datasets.shards.contents import ShardContents, Target, Transforming
from torchdali.datasets.shards.members import IMAGES, Members, VideoMembers
from torchdali.datasets.shards.patterns import Shards
from torchdali.datasets.shards.sample_columns import SampleColumns
from torchdali.datasets.shards.sharded import Sharded
from torchdali.datasets.video.sampling import ClipSampling
from torchdali.media.video.clip import LAYOUTS


class WebDataset(Sharded):
    """An iterable dataset of `(image, target)` from tar shards in WebDataset's format.

    It splits its samples by rank and worker itself, so give the loader no sampler and no `shuffle`.
    URLs need the `remote` extra, or `s3` for S3.

    Args:
        shards: A path, an fsspec URL or a list of those. Each may have wildcards, and braces as in
            `"train-{000..099}.tar"`.
        transform: The transform that is applied to each RGB image or clip.
        target_transform: A function that is applied to each target.
        image: The extension of the member that holds the image, with alternatives as in
            `"jpg;png"`. By default the usual image formats are tried.
        target: The extension of the member that holds the target, or a list of them for a tuple.
            `cls` gives an int, `txt` a string, `json` its content and `npy` an array. `"__key__"`
            gives the sample's name.
        shuffle: Whether to shuffle the shards, and then the samples within windows.
        shuffle_window: The most samples in such a window. The default is 100,000 if all shards are
            local and uncompressed, and otherwise 1,000.
        seed: The seed of the shuffle, which must be the same on every rank.
        epoch_size: The number of samples in an epoch over all ranks, or a list with each shard's
            count. Remote or compressed shards need it for `len()`, and on several ranks unless
            `exact` is set.
        exact: Whether the ranks together see each sample exactly once, for evaluation. By default
            they all get the same number of samples instead.
        storage_options: The options that fsspec gets for URLs.
        exif_transpose: Whether to turn each image upright, as its EXIF orientation says.
        video: The extension of a member that holds a video, such as `"mp4"`. A sample then has one
            clip of it in place of an image.
        clip_len: The number of frames in that clip.
        stride: The distance between its frames.
        sampling: Where it lies: `"uniform"`, `"random"` or `"segments"`, as for `VideoFolder`.
        layout: The order of its dimensions: `"TCHW"`, `"CTHW"` or `"THWC"`.

    Raises:
        FileNotFoundError: If a local shard is missing, or a pattern matches none.
        ValueError: If `exact` is given with `epoch_size`, `shuffle_window` without `shuffle`, or an
            argument for clips without `video`.

    Example:
        >>> shards = td.datasets.WebDataset("train-{000..001}.tar", v2.CenterCrop(32), shuffle=True)
        >>> images, labels = next(iter(td.DataLoader(shards, batch_size=4)))
        >>> images.shape
        torch.Size([4, 3, 32, 32])
    """

    def __init__(
        self,
        shards: Shards,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        image: str = IMAGES,
        target: Target = "cls",
        shuffle: bool = False,
        shuffle_window: int | None = None,
        seed: int = 0,
        epoch_size: int | Sequence[int] | None = None,
        exact: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        exif_transpose: bool = False,
        video: str | None = None,
        clip_len: int = 16,
        stride: int = 1,
        sampling: str = "uniform",
        layout: str = "TCHW",
    ) -> None:
        if video is None:
            if (clip_len, stride, sampling, layout) != (16, 1, "uniform", "TCHW"):
                raise ValueError(
                    "clip_len, stride, sampling and layout are for videos. Name their member, as "
                    'in video="mp4".'
                )
            contents = Members(image, target, exif_transpose)
        else:
            if image != IMAGES or exif_transpose:
                raise ValueError("With `video`, leave `image` and `exif_transpose` out.")
            kind = one_of("sampling", sampling, ("uniform", "random", "segments"))
            frames = ClipSampling(kind, clip_len, stride, None, 1, False, "edge")
            contents = VideoMembers(video, target, frames, one_of("layout", layout, LAYOUTS))
        order = shuffle, shuffle_window, seed, epoch_size, exact
        super().__init__(shards, contents, transform, target_transform, *order, storage_options)

    def indexed(self) -> Dataset[tuple[Any, Any]]:
        """Give the same samples as a map-style dataset, for samplers and `Subset`.

        A sampler then shuffles and splits them, so this dataset's own settings for that are unused.

        Returns:
            A dataset with all the samples, in the order of the shards.

        Raises:
            ValueError: If a shard is remote or compressed.

        Example:
            >>> samples = td.datasets.WebDataset("train-*.tar").indexed()
            >>> image, label = samples[5]
            >>> len(samples)
            12
        """
        if self._catalog is None:
            raise ValueError(
                f"{self!r}: random access needs local, uncompressed tar files.\nCopy the shards to "
                "a disk and decompress them, or iterate over this dataset."
            )
        transforms = self.transform, self.target_transform
        return IndexedWebDataset(self._catalog, self._contents, self._digest(), *transforms)


class IndexedWebDataset(Transforming, Tabular, Identified, Dataset[tuple[Any, Any]]):
    """A map-style dataset over local tar shards, as `WebDataset.indexed` returns it."""

    def __init__(
        self,
        catalog: ShardCatalog,
        contents: ShardContents,
        fingerprint: str,
        transform: Callable[[Any], Any] | None,
        target_transform: Callable[[Any], Any] | None,
    ) -> None:
        self.transform, self.target_transform = transform, target_transform
        self._catalog, self._contents, self._fingerprint = catalog, contents, fingerprint
        self.applies_exif = contents.exif_transpose
        self._columns = SampleColumns(catalog, range(len(catalog.shards)), contents)

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = sample_index(index, len(self))
        try:
            return self._sample(self._contents, self._columns.load(index))
        except DecodeError as error:
            raise error.detached(index) from error.__cause__

    def __repr__(self) -> str:
        shards = counted(len(self._catalog.shards), "shard")
        return f"IndexedWebDataset({counted(len(self), 'sample')} in {shards})"

    def resume_identity(self) -> list[Any]:
        """Return what a saved state knows this dataset by, which is a hash of its shards' list."""
        return [self._fingerprint]

    def is_tabular(self) -> bool:
        """Check that no shard has changed, and say whether `image_rows` can give the samples."""
        for shard in self._catalog.shards:
            shard.check()
        return self._columns.is_plain and self._contents.has_images

    def image_rows(self, indices: Ints) -> ImageRows:
        """Return the files, the names and the labels of those samples."""
        return self._columns.plain(indices)
