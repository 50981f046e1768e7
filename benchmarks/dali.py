"""DALI on the same recipe, at the best of several settings."""

from benchmarks.measure import consume, timed
from benchmarks.workload import BATCH, MEAN, STD

# (threads, share of the images that the hardware engines get)
SETTINGS = [(4, 1.0), (4, 0.9), (8, 0.8), (8, 0.9), (12, 0.65), (12, 0.75), (12, 0.85), (16, 0.75)]


def batches(root, threads, hardware_load, channels_last=False):
    """Endless (images, labels)."""
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    @pipeline_def(batch_size=BATCH, num_threads=threads, device_id=0, seed=0)
    def pipeline():
        files, labels = fn.readers.file(file_root=str(root), random_shuffle=True)
        images = fn.decoders.image_random_crop(
            files,
            device="mixed",
            hw_decoder_load=hardware_load,
            random_area=[0.08, 1.0],
            random_aspect_ratio=[3 / 4, 4 / 3],
        )
        images = fn.crop_mirror_normalize(
            fn.resize(images, size=[224, 224]),
            dtype=types.FLOAT,
            output_layout="HWC" if channels_last else "CHW",
            mean=[255 * value for value in MEAN],
            std=[255 * value for value in STD],
            mirror=fn.random.coin_flip(),
        )
        return images, labels

    for (batch,) in DALIGenericIterator(pipeline(), ["images", "labels"]):
        images = batch["images"].permute(0, 3, 1, 2) if channels_last else batch["images"]
        yield images, batch["labels"][:, 0].long()


def _runs(workload, setting, runs, length):
    source = batches(workload.root, *setting)
    consume(source, 12)
    return [timed(lambda: consume(source, length)) for _ in range(runs)]


def dali(workload):
    trials = {setting: _runs(workload, setting, 1, 50)[0]["rate"] for setting in SETTINGS}
    print("DALI by (threads, hardware load):", {key: round(rate) for key, rate in trials.items()})
    best = max(trials, key=trials.get)
    runs = _runs(workload, best, workload.runs, workload.files // BATCH)
    return {"DALI": [run | {"setting": best} for run in runs]}
