from pathlib import Path

from tests.docs.bench import RECIPE
from tests.docs.detection import write_split


def set_up(names, request):
    Path("recipes.py").write_text(RECIPE.format("train_transform"))
    write_split("val2017")
