"""Compress the convolutions of a pretrained ResNet-18, by Tucker decompositions of their channels.

The weights are published at https://huggingface.co/timm/resnet18.a1_in1k. This needs torch and
safetensors, and huggingface_hub for the download:

    hf download timm/resnet18.a1_in1k model.safetensors --local-dir .
    python docs/examples/network_compression.py model.safetensors [plot.png]

The errors are those of single layers. A whole network needs fine-tuning after such a change.
"""

import sys

import torch
from matplotlib.figure import Figure
from safetensors.torch import load_file
from torch import nn

import polyad as pa

LAYERS = [f"layer{stage}.1.conv2" for stage in (1, 2, 3, 4)]
SHARES = [1 / 8, 1 / 4, 1 / 2, 3 / 4]  # Of the channels.


def factorised(model):
    """Return three small convolutions that act as one 3 x 3 with a Tucker model for its weight."""
    outputs, inputs = model.factors[:2]
    layers = []
    for weight in (inputs.T[:, :, None, None], model.core, outputs[:, :, None, None]):
        made, taken, *kernel = weight.shape
        layers.append(nn.Conv2d(taken, made, kernel, padding="same", bias=False))
        layers[-1].load_state_dict({"weight": weight})
    return nn.Sequential(*layers)


def distance(found, wanted):
    """Return the relative error."""
    return float((found - wanted).norm() / wanted.norm())


@torch.no_grad()
def main(data_path, plot_path=None):
    """Return each layer's (size, error) pairs, and the checks of one factorised layer."""
    weights, curves = load_file(data_path), {}
    for name in LAYERS:
        weight = weights[f"{name}.weight"]
        ranks = [round(share * len(weight)) for share in SHARES]
        fits = [pa.tucker(weight, rank, modes=(0, 1), method="st-hosvd") for rank in ranks]
        curves[name] = [(fit.model.n_parameters / weight.numel(), fit.error) for fit in fits]

    # The last layer again, with the ranks that an error of 50% allows.
    model = pa.tucker(weight, error=0.5, modes=(0, 1)).model
    layer = factorised(model)
    maps = torch.randn(4, weight.shape[1], 7, 7, generator=torch.Generator().manual_seed(0))
    output = layer(maps)

    if plot_path:
        figure = Figure(figsize=(5.5, 3.8), layout="constrained")
        axes = figure.subplots()
        for name, curve in curves.items():
            axes.plot(*zip(*curve, strict=True), "o-", label=name)
        axes.set(xlabel="Parameters, as a share of the layer's", ylabel="Relative error of weights")
        axes.set(xlim=0, ylim=0)
        axes.legend()
        figure.savefig(plot_path)

    return {
        "curves": curves,
        "size": sum(each.numel() for each in layer.parameters()) / weight.numel(),
        "output against the model's": distance(
            output, torch.conv2d(maps, model.to_dense(), padding=1)
        ),
        "output against the original's": distance(output, torch.conv2d(maps, weight, padding=1)),
    }


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for name, value in main(sys.argv[1], (*sys.argv, "network_compression.png")[2]).items():
        print(f"{name}: {value}")
