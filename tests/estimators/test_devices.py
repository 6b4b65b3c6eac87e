"""Handling of an absent, unusable or out-of-memory GPU, with the GPU mocked."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

import builders
from choroidkit_estimators import ResUNetEstimator
from choroidkit_estimators.networks import devices
from choroidkit_estimators.networks.resunet import inference as resunet_inference

skip_if_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


@pytest.fixture
def scan_path(line_phantom):
    return builders.write_dicom("a.dcm", line_phantom.pixels)


@skip_if_gpu
def test_requesting_absent_gpu_is_usage_error(cli, scan_path):
    outcome = cli("estimate", scan_path, "--device", "cuda")
    assert outcome.exit_code == 2 and "no such GPU" in outcome.stderr


@skip_if_gpu
def test_unusable_gpu_falls_back_to_cpu_unless_requested(cli, scan_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    outcome = cli("quantify", scan_path, "--vessels")
    assert (
        outcome.exit_code == 0
        and "Device: cpu (the GPU is listed, but cannot be used" in outcome.stderr
    )
    outcome = cli("estimate", scan_path, "--device", "cuda")
    assert outcome.exit_code == 2 and "the GPU cannot be used" in outcome.stderr


def test_frame_that_exceeds_gpu_memory_falls_back_to_cpu(cli, scan_path, monkeypatch):
    estimate_boundaries = resunet_inference.estimate_boundaries

    def raise_unless_on_cpu(*arguments):
        if arguments[-1] != devices.CPU:
            raise torch.OutOfMemoryError
        return estimate_boundaries(*arguments)

    monkeypatch.setattr(devices, "_resolve_device", lambda _: (torch.device("cuda"), "cuda"))
    monkeypatch.setattr(resunet_inference, "estimate_boundaries", raise_unless_on_cpu)
    outcome = cli.json("estimate", scan_path, "--no-cross-check")
    assert outcome.rows[0]["thickness_um"] == pytest.approx(280, abs=15)
    assert "the GPU had too little free memory" in outcome.stderr


def test_out_of_memory_error_halves_batch_size():
    def process_batch(frames):
        if len(frames) > 3:
            raise torch.OutOfMemoryError
        return frames.tolist()

    assert devices.run_with_batch_halving(process_batch, torch.arange(13)) == list(range(13))


def test_gpu_run_uses_one_process_and_matches_serial_rows(cli, monkeypatch):
    for index in range(6):
        builders.write_small_line_scan(f"scans/{index}.dcm", 200 + 20 * index)
    serial_rows = cli.json("quantify", "scans", "--cvi", "--jobs", 1, "--out", "alone").rows
    monkeypatch.setattr(ResUNetEstimator, "uses_gpu", lambda *_: True)
    monkeypatch.setattr("choroidkit.pipeline.executors._choose_worker_count", lambda *_: 3)
    monkeypatch.setattr("choroidkit.pipeline.executors.ProcessPoolExecutor", None)
    assert cli.json("quantify", "scans", "--cvi").rows == serial_rows


def acquire_gpu_lock_repeatedly(barrier):
    barrier.wait()
    for _ in range(5):
        with devices.lock_gpu(torch.device("cuda")):
            os.mkdir("locked")
            time.sleep(0.02)
            os.rmdir("locked")


def test_gpu_lock_is_exclusive_across_processes():
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
        assert list(pool.map(acquire_gpu_lock_repeatedly, [manager.Barrier(2)] * 2)) == [None, None]
