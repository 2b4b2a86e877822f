"""Image classification by ResNet-50, on a picture that is drawn here."""

import functools

import torch
import transformers

from treadle._demo.downloads import WEIGHT_FILES, UnavailableError, download
from treadle._demo.showcase import Inputs, Showcase

_NAME = "microsoft/resnet-50"
_SIZE = 224
_CLASSES = 1000
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def load() -> Showcase:
    picture = {"pixel_values": _ball()}
    try:
        folder = download(_NAME, WEIGHT_FILES)
    except UnavailableError as error:
        title = f"{error}\nThe architecture of {_NAME}, with seeded weights"
        model, remark = seeded_classifier(transformers.ResNetConfig()), None
    else:
        title = f"{_NAME}, pretrained"
        model = transformers.AutoModelForImageClassification.from_pretrained(folder)
        remark = functools.partial(_classify, picture, model.config.id2label)
    return Showcase(title, model.eval(), {f"1 picture, {_SIZE} x {_SIZE}": picture}, remark)


def seeded_classifier(config: transformers.PretrainedConfig) -> torch.nn.Module:
    """Batch norm gets the statistics of noise. With its initial ones, values fade to denormals."""
    torch.manual_seed(0)
    config.num_labels = _CLASSES
    model: torch.nn.Module = transformers.AutoModelForImageClassification.from_config(config)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model.train()(torch.randn(2, 3, _SIZE, _SIZE))
    return model.eval()


def _ball() -> torch.Tensor:
    """A dimpled ball on white, lit from the upper left."""
    down, across = torch.meshgrid([torch.linspace(-1.3, 1.3, _SIZE)] * 2, indexing="ij")
    height = (1 - down**2 - across**2).clamp(min=0).sqrt()
    dimples = torch.randn(_SIZE, _SIZE, generator=torch.Generator().manual_seed(0))
    light = (0.85 * height - 0.37 * (down + across) + 0.02 * dimples).clamp(0, 1)
    peel = torch.stack([0.8 + 0.2 * light, 0.3 + 0.3 * light, 0 * light]) + 0.4 * light**40
    return normalized(torch.where(height > 0, peel.clamp(max=1), 1))


def normalized(pictures: torch.Tensor) -> torch.Tensor:
    """From 0 to 1, to what a model of ImageNet takes."""
    mean, deviation = torch.tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION]).view(2, 1, 3, 1, 1)
    result: torch.Tensor = (pictures - mean) / deviation
    return result


def _classify(picture: Inputs, labels: dict[int, str], model: torch.nn.Module) -> str:
    label = labels[int(model(**picture).logits.argmax())]
    return f'In a drawing of an orange ball, it sees "{label}"'
