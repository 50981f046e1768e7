import gc
import weakref

import torch

from torchdali.cuda.fork import protect_children


class Garbage:
    def __init__(self):
        self.cycle = self


class Survives(torch.utils.data.Dataset):
    def __init__(self, reference):
        self.reference = reference

    def __getitem__(self, index):
        gc.collect()
        return self.reference() is not None


def test_a_forked_worker_does_not_collect_what_it_inherits():
    protect_children()
    garbage = Garbage()
    dataset = Survives(weakref.ref(garbage))
    gc.collect()  # moves it to the oldest generation, where it outlives the fork
    del garbage
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    assert list(torch.utils.data.DataLoader(dataset, None, sampler=[0], **options)) == [True]
    assert dataset[0] is False
