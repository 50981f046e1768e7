import torch
from torchvision.ops import masks_to_boxes

from tests.docs._newcomer import start_empty
from tests.docs._pages import ROOT

set_up = start_empty


def after(code, names):
    if "explain" in code:
        assert names["images"].shape == (8, 3, 64, 64) and names["labels"].is_cpu
        assert names["images"].is_cuda == torch.cuda.is_available()
        if not torch.cuda.is_available():
            assert names["loader"].explain() in (ROOT / "docs/guides/images.md").read_text()
    elif "bad_samples" in code:
        assert len(names["loader"].stats()["bad_samples"]) == 1
    elif "TenCrop" in code:
        assert names["images"].shape == (8, 10, 3, 64, 64)
    elif "WithParams" in code:
        assert names["tops"].shape == names["flipped"].shape == (8,)
    elif "CocoDetection" in code:
        assert len(names["images"]) == 8
        for image, target in zip(names["images"], names["targets"], strict=True):
            disc = masks_to_boxes(image[1:2].cpu() < 0.5)
            torch.testing.assert_close(target["boxes"].data.cpu(), disc, atol=2, rtol=0)
    elif "imgToAnns" in code:
        assert len(names["coco"]) == 8
