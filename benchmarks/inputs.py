"""Write the inputs of speed.py: simulated eyes on which no parameter was tuned."""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from pydicom import uid

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
import builders
import choroidkit
from choroidkit_training.simulation.anatomy import Eye
from choroidkit_training.simulation.imaging import Device, View, simulate_bscan


def simulate_frame(seed, shape, axial_um, width_um, y_um=0.0, angle=0.0, section=0):
    offsets_um = (torch.arange(shape[1]) + 0.5 - shape[1] / 2) * width_um / shape[1]
    eye = Eye(seed, 180 + seed * 37 % 200)
    path = offsets_um * np.cos(angle), offsets_um * np.sin(angle) + y_um
    view = View(*path, shape[0], axial_um, 0.42 * shape[0] * axial_um, 0.03, section, section)
    return simulate_bscan(eye, Device(speckle_db=3), view)


def write_inputs():
    """Write the input files into the working directory."""
    y_positions_um = np.linspace(3000, -3000, 256)
    volume = np.stack(
        [
            simulate_frame(4, (992, 512), 2.6, 6000, y, section=index).pixels.numpy()
            for index, y in enumerate(y_positions_um)
        ]
    )
    position_groups = [builders.build_position_group(y / 1000) for y in y_positions_um]
    spacing = (0.0026, 0.01171875)
    builders.write_dicom("volume.dcm", volume, spacing, frames=position_groups)
    builders.write_dicom("volume-100.dcm", volume[78:178], spacing, frames=position_groups[78:178])
    builders.write_dicom(
        "volume-1000.dcm", volume[np.arange(1000) * 256 // 1000], spacing, SliceThickness=0.006
    )
    builders.write_dicom("one.dcm", volume[[128]], spacing)
    builders.write_dicom(
        "jpeg2000.dcm",
        volume[::8],
        spacing,
        syntax=uid.JPEG2000Lossless,
        frames=position_groups[::8],
    )
    builders.write_topcon("volume.fda", volume[::8], 2, (6, 6))
    builders.write_topcon("volume.fds", volume[::8], 2, (6, 6), raw=True)
    builders.write_vol(
        "volume.vol", volume[::8], 3, [(0, y / 1000, 6.144, y / 1000) for y in y_positions_um[::8]]
    )
    builders.write_e2e("volume.e2e", [(volume[::8], "R")])
    builders.write_xml_export("xml", volume[::8])
    builders.write_tiff_stack("volume.tif", volume[::8])
    builders.write_zeiss(
        "Macular Cube_OD.img", simulate_frame(5, (1024, 200), 1.95, 6000).pixels.numpy()
    )
    for index in range(18):
        scan = simulate_frame(
            6, (1561, 2048), 1.922, 12_000, angle=np.radians(10 * index), section=index
        )
        builders.write_image(f"radial/{index}.png", scan.pixels.numpy())
    write_copies()
    manifest = ["image,mask,axial_um,lateral_um"]
    for index in range(1000):
        scan = simulate_frame(index, (496, 768), 3.87, 8700, section=index)
        path = builders.write_image(
            f"loose/{index // 100}/{index}.jpg", scan.pixels.numpy(), quality=90
        )
        if index < 100:
            mask = choroidkit.mask_between(scan.bm.numpy(), scan.csi.numpy(), 496)
            manifest.append(f"{path},{builders.write_image(f'masks/{index}.png', mask)},3.87,11.33")
    Path("manifest.csv").write_text("\n".join(manifest))
    write_study()


def write_copies():
    """Write 20 copies of each large scan. Copies are not cached, so each is measured in full."""
    for index in range(20):
        shutil.copytree("radial", f"radials/{index}")
        for name in ("jpeg2000.dcm", "volume.fda"):
            Path(f"twenty-{name}").mkdir(exist_ok=True)
            shutil.copy(name, f"twenty-{name}/{index}-{name}")


def write_study():
    """Write a study of 100 eyes in two arms, with two visits each."""
    rows = ["path,subject,eye,visit,arm,axial_um,lateral_um"]
    for eye, visit in np.ndindex(100, 2):
        scan = simulate_frame(eye, (496, 768), 3.87, 8700, section=1000 * visit + eye)
        path = builders.write_image(f"study/{eye}-{visit}.png", scan.pixels.numpy())
        rows.append(f"{path},{eye},OD,{visit},{'AB'[eye % 2]},3.87,11.33")
    Path("study.csv").write_text("\n".join(rows))


def write_cohort(scan_count):
    """Write `scan_count` small scans, so that the per-scan overhead dominates the time."""
    first_path = builders.write_image(
        f"cohort-{scan_count}/0/0.png", simulate_frame(1, (160, 120), 8, 4000).pixels.numpy()
    )
    for index in range(1, scan_count):
        directory = Path(f"cohort-{scan_count}/{index // 500}")
        directory.mkdir(exist_ok=True)
        (directory / f"{index}.png").write_bytes(first_path.read_bytes())
