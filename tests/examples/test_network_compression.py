import runpy
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "docs/examples/network_compression.py"


@pytest.mark.only("torch")
def test_sizes_errors_and_a_factorised_layer(tmp_path):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    path = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    figures = runpy.run_path(str(SCRIPT))["main"](path, tmp_path / "plot.png")
    for curve in figures["curves"].values():
        sizes, errors = np.transpose(curve)
        assert (np.diff(sizes) > 0).all()
        assert (np.diff(errors) < 0).all()
        assert sizes[-1] < 1

    # At half the channels, the error lies between what one mode's SVD discards and what both do.
    weight = load_file(path)["layer1.1.conv2.weight"].astype(float)
    unfoldings = (each.reshape(64, -1) for each in (weight, weight.swapaxes(0, 1)))
    tails = [np.sum(np.linalg.svdvals(each)[32:] ** 2) / np.sum(weight**2) for each in unfoldings]
    assert max(tails) <= figures["curves"]["layer1.1.conv2"][2][1] ** 2 <= sum(tails)

    assert figures["size"] < 0.55
    assert figures["output against the model's"] < 1e-5
    assert 0.45 < figures["output against the original's"] < 0.53
    assert (tmp_path / "plot.png").exists()
