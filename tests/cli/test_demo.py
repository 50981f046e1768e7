import numpy as np
from PIL import Image

from torchdali.cli import main


def test_the_demo_prints_the_plan_and_both_rates_and_pictures_a_batch(folder, tmp_path, capsys):
    output = tmp_path / "batch.png"
    assert main(["demo", str(folder), "--seconds", "0", "--output", str(output)]) == 0
    printed = capsys.readouterr().out
    assert "ImageFolder, 12 files" in printed and printed.count("images/s") == 2
    assert "frame 22  0.88 s  triangle\nframe 32  1.28 s  square\n" in printed
    with Image.open(output) as image:
        assert image.width > 8 * 224 and np.asarray(image).std() > 20


def test_a_missing_folder_and_an_output_inside_the_data(folder, capsys):
    assert main(["demo", str(folder / "nowhere")]) == 1
    assert "nowhere" in capsys.readouterr().err
    assert main(["demo", str(folder), "--output", str(folder / "batch.png")]) == 1
    assert "data folder" in capsys.readouterr().err
