"""Check the GPU against the CPU on simulated eyes, and print a report to send with a bug report.

    python benchmarks/gpu.py [--device cuda]

It reads no scan of yours, and the report names only your hardware and versions.
"""

import argparse
import platform
import subprocess
import sys
import time
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from simulated_data import AXIAL_UM, SCALE, simulate_eyes, simulate_scan

import choroidkit
from choroidkit_training.simulation.anatomy import Eye
from choroidkit_training.simulation.imaging import Device, View, simulate_bscan

TOLERANCE_UM, TOLERANCE_FRACTION = 0.5, 0.001
TRAINING_STEPS = 30


def measure_on_device(pixels, device, **settings):
    analysis = choroidkit.measure(pixels, runtime=choroidkit.Runtime(device), **settings)
    if analysis.found.device != device:
        raise RuntimeError(f"expected device {device}, got {analysis.found.device}")
    return analysis.rows


def compute_max_difference(device, cases, column, **settings):
    """Return the largest CPU-GPU difference in `column` over all regions, and the region count.

    The difference is infinite if only one device gives a value.
    """
    differences = []
    for pixels, scale in cases:
        cpu_rows = measure_on_device(pixels, "cpu", **scale, **settings)
        gpu_rows = measure_on_device(pixels, device, **scale, **settings)
        for cpu_row, gpu_row in zip(cpu_rows, gpu_rows, strict=True):
            values = cpu_row[column], gpu_row[column]
            if values != (None, None):
                differences.append(np.inf if None in values else abs(values[0] - values[1]))
    return max(differences), len(differences)


def simulate_volume(frame_count):
    x_um, eye = (torch.arange(512) + 0.5 - 256) * 6000 / 512, Eye(4, 320)
    views = (
        View(x_um, torch.full_like(x_um, y), 992, 2.6, 1080, 0.03, index, index)
        for index, y in enumerate(np.linspace(3000, -3000, frame_count))
    )
    pixels = np.stack([simulate_bscan(eye, Device(speckle_db=3), view).pixels for view in views])
    return pixels, {"axial_um": 2.6, "lateral_um": 6000 / 512, "slice_um": 6000 / frame_count}


def check_networks(device, line_scans, volume_case):
    cases = [*((scan.pixels.numpy(), SCALE) for scan in line_scans), volume_case]
    for network, column, tolerance, settings in (
        ("resunet", "thickness_um", TOLERANCE_UM, {}),
        ("direct", "thickness_um", TOLERANCE_UM, {"method": "direct"}),
        ("learned", "vessel_fraction", TOLERANCE_FRACTION, {"vessels": True}),
    ):
        max_difference, region_count = compute_max_difference(device, cases, column, **settings)
        text = (
            f"{network}: `{column}` differs by up to {max_difference:.4f} in {region_count} regions"
        )
        yield max_difference <= tolerance, f"{text} (limit {tolerance})"


def check_training(device, line_scans, _):
    with TemporaryDirectory() as directory:
        manifest_lines = ["image,mask,subject,axial_um,lateral_um"]
        for index, scan in enumerate(line_scans):
            mask = choroidkit.mask_between(scan.bm.numpy(), scan.csi.numpy(), len(scan.pixels))
            Image.fromarray(scan.pixels.numpy()).save(Path(directory, f"{index}.png"))
            Image.fromarray(mask).save(Path(directory, f"{index}-mask.png"))
            manifest_lines.append(
                f"{index}.png,{index}-mask.png,{index},{AXIAL_UM},{SCALE['lateral_um']}"
            )
        Path(directory, "list.csv").write_text("\n".join(manifest_lines))
        for method in ("resunet", "direct"):
            command = f"train list.csv --method {method} --steps {TRAINING_STEPS} --device {device}"
            process = subprocess.run(
                [sys.executable, "-m", "choroidkit", *command.split()],
                cwd=directory, capture_output=True, text=True, check=False,
            )  # fmt: skip
            if process.returncode:
                yield False, f"training {method}:\n{process.stderr[-2000:]}"
                continue
            weights = Path(directory, "choroidkit-training", f"{method}.safetensors")
            rows = measure_on_device(
                line_scans[0].pixels.numpy(), "cpu", method=method, weights=weights, **SCALE
            )
            error_um = (rows[0]["thickness_um"] or np.inf) - AXIAL_UM * (
                line_scans[0].csi - line_scans[0].bm
            ).mean()
            yield (
                abs(error_um) < 30,
                f"{method}, after {TRAINING_STEPS} steps: {error_um:+.1f} um off",
            )


def check_speed(device, _, volume_case):
    """Report timings only: the target is for an H100, so a slower GPU does not fail."""
    for timed_device in ("cpu", device):
        for settings in ({}, {"cvi": True}):
            durations_s = []
            for _ in range(3):
                start = time.perf_counter()
                measure_on_device(volume_case[0], timed_device, **volume_case[1], **settings)
                durations_s.append(time.perf_counter() - start)
            yield (
                None,
                f"256 frames on {timed_device}{', with CVI' * bool(settings)}: "
                f"{min(durations_s):.2f} s",
            )
    yield None, "The goal is a volume a second on an H100."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu only tries this script")
    device = parser.parse_args().device
    print(f"choroidkit {choroidkit.__version__}, PyTorch {torch.__version__}")
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(f"{choroidkit.Runtime().threads} cores")
    if device == "cuda":
        if not torch.cuda.is_available():
            sys.exit("PyTorch finds no CUDA GPU here, so nothing was checked.")
        gpu, cudnn = torch.cuda.get_device_properties(0), torch.backends.cudnn.version()
        print(f"{gpu.name}, {gpu.total_memory >> 20} MiB, CUDA {torch.version.cuda}, cuDNN {cudnn}")
    eyes = simulate_eyes("gpu", 12, 120, 450, diseased_fraction=0.3)
    line_scans, volume_case = (
        [simulate_scan(eye, oct_device, 0) for _, eye, oct_device in eyes],
        simulate_volume(256),
    )
    failed = False
    for check in (check_networks, check_training, check_speed):
        try:
            for passed, text in check(device, line_scans, volume_case):
                failed |= passed is not None and not passed
                print(f"{'' if passed is None else 'ok' if passed else 'FAIL':5}{text}", flush=True)
        except Exception:
            failed = True
            print(f"FAIL {check.__name__}:\n{traceback.format_exc()}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
