"""Build a network, and save and load its weights as safetensors."""

from functools import lru_cache
from pathlib import Path

import safetensors.torch
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from choroidkit import UsageError, write_atomically
from choroidkit_estimators.networks.direct.model import DirectCNN
from choroidkit_estimators.networks.resunet.model import ResUNet
from choroidkit_estimators.networks.specs import AnySpec, DirectSpec, VesselSpec
from choroidkit_estimators.networks.vessels.model import VesselNet
from choroidkit_estimators.networks.weight_file import HEADER_KEY, Header, read_header

Network = ResUNet | DirectCNN | VesselNet


def build_network(spec: AnySpec) -> Network:
    if isinstance(spec, VesselSpec):
        return VesselNet(spec)
    return DirectCNN(spec) if isinstance(spec, DirectSpec) else ResUNet(spec)


def save_network(path: Path, network: Network, header: Header) -> None:
    # Convolution kernels are nearly all of the file size, and half precision is enough for them.
    tensors = {
        name: (value.half() if value.ndim > 2 else value).cpu().contiguous()
        for name, value in network.state_dict().items()
    }
    write_atomically(path, safetensors.torch.save(tensors, {HEADER_KEY: header.model_dump_json()}))


def load_network(path: Path, method: str) -> tuple[Network, Header]:
    header = read_header(path, method)
    network = build_network(header.network)
    try:
        network.load_state_dict(safetensors.torch.load(path.read_bytes()))
    except RuntimeError as error:
        raise UsageError(
            f"{path}: the weights do not fit the network that they describe"
        ) from error
    return network, header


def load_for_inference(path: Path, method: str, device: torch.device) -> tuple[Network, Header]:
    """Load a network with batch normalisation fused. It is cached until the file changes."""
    file_stat = path.stat()
    return _load_fused_network(path, (file_stat.st_mtime_ns, file_stat.st_ctime_ns), method, device)


@lru_cache(maxsize=4)
def _load_fused_network(
    path: Path, file_times_ns: tuple[int, int], method: str, device: torch.device
) -> tuple[Network, Header]:
    network, header = load_network(path, method)
    for module in list(network.eval().modules()):
        if isinstance(module, nn.Sequential) and isinstance(module[-1], nn.BatchNorm2d):
            assert isinstance(module[0], nn.Conv2d)
            module[0] = fuse_conv_bn_eval(module[0], module[-1])
            del module[-1]
    network.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network, header
