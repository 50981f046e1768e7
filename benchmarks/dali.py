"""DALI on the same recipe."""

from benchmarks.measure import steady_runs, use_more_queues
from benchmarks.workload import BATCH, MEAN, STD

# (threads, share of the images that the hardware engines get)
SETTINGS = [(4, 0.9), (4, 1.0), (8, 0.8), (12, 0.65), (12, 0.75), (16, 0.75)]


def batches(
    root, threads, hardware_load, channels_last=False, batch=BATCH, trivial=False, reader=None
):
    """Endless (images, labels). `trivial` adds TrivialAugmentWide.

    `reader(fn)` gives the files and labels, in place of the folder's.
    """
    use_more_queues()
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug.trivial_augment import trivial_augment_wide
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    def folder(fn):
        return fn.readers.file(file_root=str(root), random_shuffle=True)

    @pipeline_def(
        batch_size=batch, num_threads=threads, device_id=0, seed=0, enable_conditionals=trivial
    )
    def pipeline():
        files, labels = (reader or folder)(fn)
        images = fn.decoders.image_random_crop(
            files,
            device="mixed",
            hw_decoder_load=hardware_load,
            random_area=[0.08, 1.0],
            random_aspect_ratio=[3 / 4, 4 / 3],
        )
        images = fn.resize(images, size=[224, 224])
        if trivial:
            images = trivial_augment_wide(images, fill_value=0)
        images = fn.crop_mirror_normalize(
            images,
            dtype=types.FLOAT,
            output_layout="HWC" if channels_last else "CHW",
            mean=[255 * value for value in MEAN],
            std=[255 * value for value in STD],
            mirror=fn.random.coin_flip(),
        )
        return images, labels

    for (one,) in DALIGenericIterator(pipeline(), ["images", "labels"]):
        images = one["images"].permute(0, 3, 1, 2) if channels_last else one["images"]
        yield images, one["labels"][:, 0].long()


def pairs(images, masks, threads, hardware_load, batch):
    """Endless (images, masks) from two lists of paths. Operators with equal seeds draw alike.

    DALI gives a palette's colours and not its indices, so the masks are taken as grey.
    """
    use_more_queues()
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    @pipeline_def(batch_size=batch, num_threads=threads, device_id=0, seed=0)
    def pipeline():
        image, _ = fn.readers.file(files=images, random_shuffle=True, seed=1)
        mask, _ = fn.readers.file(files=masks, random_shuffle=True, seed=1)
        image = fn.decoders.image(image, device="mixed", hw_decoder_load=hardware_load)
        mask = fn.decoders.image(mask, device="mixed", output_type=types.GRAY, hw_decoder_load=0.0)
        mirror = fn.random.coin_flip()
        image = fn.crop_mirror_normalize(
            fn.random_resized_crop(image, size=[224, 224], seed=2),
            dtype=types.FLOAT,
            mean=[255 * value for value in MEAN],
            std=[255 * value for value in STD],
            mirror=mirror,
        )
        mask = fn.random_resized_crop(mask, size=[224, 224], seed=2, interp_type=types.INTERP_NN)
        return image, fn.flip(mask, horizontal=mirror)

    for (one,) in DALIGenericIterator(pipeline(), ["images", "masks"]):
        yield one["images"], one["masks"]


def loading(workload, setting, reader=None):
    return {
        f"DALI {setting}": steady_runs(workload, batches(workload.root, *setting, reader=reader))
    }
