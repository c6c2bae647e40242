"""YOLOv8n's neck, head and loss on an ImageNet backbone from timm.

Checkpoints pickle `TimmBackbone` under this module's name, so neither can be renamed.
"""

from typing import Any

import torch
from ultralytics.nn import tasks

from synth.core.errors import SynthError, UsageError
from synth.learning.jobs import TIMM_PREFIX

_STRIDES = (8, 16, 32)
_TASK_SUFFIXES = {"detect": "", "segment": "-seg", "obb": "-obb", "pose": "-pose"}


class TimmBackbone(torch.nn.Module):
    """RGB in [0, 1] to feature maps at strides 8, 16 and 32."""

    def __init__(self, settings: dict[str, Any]) -> None:
        import timm

        super().__init__()
        self.net = timm.create_model(features_only=True, **settings)
        strides = self.net.feature_info.reduction()
        if not set(_STRIDES) <= set(strides):
            raise UsageError(f"{settings['model_name']} has no feature maps at strides 8, 16 and 32")
        self.levels = [strides.index(stride) for stride in _STRIDES]
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.net.pretrained_cfg[name]).view(1, 3, 1, 1))

    def forward(self, images: Any) -> list[Any]:
        """Return the three feature maps of `images` (batch, 3, height, width)."""
        maps = self.net((images - self.mean) / self.std)
        return [maps[level] for level in self.levels]


# Ultralytics looks an architecture's layers up by name in this module.
tasks.TimmBackbone = TimmBackbone


def load_pretrained_backbone(model: str) -> TimmBackbone:
    """Return the backbone of timm/NAME, without using the network if the Hugging Face cache has it."""
    import huggingface_hub
    import timm

    name = model.removeprefix(TIMM_PREFIX)
    try:
        repository = timm.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id
    except RuntimeError as error:
        raise UsageError(f"timm has no pretrained model named {name!r}") from error
    settings = {"model_name": name, "pretrained": True}
    cached = repository and huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
    if isinstance(cached, str):
        settings["pretrained_cfg_overlay"] = {"file": cached}
    try:
        return TimmBackbone(settings)
    except (OSError, RuntimeError, huggingface_hub.errors.LocalEntryNotFoundError) as error:
        raise SynthError(
            f"the weights of {model} can't be fetched ({error}). Run `hf download {repository}` where the "
            "network can be reached, and point HF_HUB_CACHE at a copy of that cache."
        ) from error


def build_architecture(model: str, backbone: TimmBackbone, task: str) -> dict[str, Any]:
    """Return YOLOv8n's architecture, with the backbone's maps at the layer indices that its neck reads."""
    config = tasks.yaml_model_load(f"yolov8n{_TASK_SUFFIXES[task]}.yaml")
    channels = backbone.net.feature_info.channels()
    *layers, pooling = config["backbone"]
    layers = [[-1, 1, "nn.Identity", []] for _ in layers]
    layers[0] = [-1, 1, "TimmBackbone", [{"model_name": model.removeprefix(TIMM_PREFIX)}]]
    for position, (layer, level) in enumerate(zip((4, 6, 8), backbone.levels, strict=True)):
        layers[layer] = [0, 1, "Index", [channels[level], position]]
    return {**config, "backbone": [*layers, pooling]}
