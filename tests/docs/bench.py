from pathlib import Path

RECIPE = """
import torch
from torchvision.transforms import v2

{} = v2.Compose([v2.RandomResizedCrop(32), v2.ToDtype(torch.float32, scale=True)])
"""


def set_up(names, request):
    Path("my_recipe.py").write_text(RECIPE.format("train"))
