"""Build and compare provenance: a result's input hashes, versions, methods text and citations."""

import platform
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import metadata

from choroidkit.analysis.step_factory import StepSet
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.steps import Step, is_overridden
from choroidkit.store.cache_validation import CacheValidator, FileFingerprints, hash_step_files
from choroidkit.store.schema import Provenance

_LIBRARIES = "choroidkit numpy scipy torch pydicom pillow tifffile imagecodecs"


def build_estimate_provenance(validator: CacheValidator, device: str) -> Provenance:
    steps = validator.steps
    sentences, cited_steps = [steps.estimator.methods_text()], [steps.estimator]
    if steps.cross_check_estimator:
        cited_steps.append(steps.cross_check_estimator)
        sentences.append(
            f"A second method ('{steps.cross_check_estimator.name}') was run as a cross-check, and "
            "scans on which the two disagreed were marked for review."
        )
    return Provenance(
        files=dict(hash_step_files(steps.estimators, validator.task.source.path)),
        steps=_format_step_versions([validator.reader, *steps.estimators]),
        libraries=_read_library_versions(),
        device=device,
        methods_text=tuple(sentences),
        citations=_collect_citations(cited_steps),
    )


def build_record_provenance(
    validator: CacheValidator, estimate_provenance: Provenance, fingerprints: FileFingerprints
) -> Provenance:
    """Return `estimate_provenance`, possibly of an older version, with the later steps added."""
    steps = validator.steps
    update = {
        "inputs": {name: fingerprint[3] for name, fingerprint in fingerprints.items()},
        "files": estimate_provenance.files
        | dict(hash_step_files(steps.measurement_steps, validator.task.source.path)),
        "steps": estimate_provenance.steps | _format_step_versions(steps.measurement_steps),
        "methods_text": (
            *estimate_provenance.methods_text,
            *(step.methods_text() for step in _iter_described_steps(steps)),
        ),
        "citations": tuple(
            dict.fromkeys(
                [*estimate_provenance.citations, *_collect_citations(steps.measurement_steps)]
            )
        ),
    }
    return estimate_provenance.model_copy(update=update)


def iter_provenance_differences(
    recorded: Provenance, current: Provenance
) -> Iterator[tuple[str, str]]:
    """Yield a category and a description for each difference between `recorded` and `current`."""
    for name in sorted(recorded.inputs.keys() | current.inputs.keys()):
        if recorded.inputs.get(name) != current.inputs.get(name):
            yield "input", f"the input {name} has changed"
    for kind, recorded_values, current_values in (
        ("file", recorded.files, current.files),
        ("step", recorded.steps, current.steps),
        ("library", recorded.libraries, current.libraries),
        ("device", {"used": recorded.device}, {"used": current.device}),
    ):
        for name in sorted(recorded_values.keys() & current_values.keys()):
            if recorded_values[name] != current_values[name]:
                category = f"{kind} {name}"
                old_value, new_value = recorded_values[name][:40], current_values[name][:40]
                yield category, f"{category} was {old_value}, and is {new_value}"


@cache
def _read_library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "platform": platform.machine()}
    return versions | {name: metadata.version(name) for name in _LIBRARIES.split()}


def _format_step_versions(steps: Iterable[Step]) -> dict[str, str]:
    return {
        step.name: f"{step.version} ({entry.package} {entry.package_version})"
        for step in steps
        if (entry := get_registry().find_entry(step))
    }


def _collect_citations(steps: Sequence[Step]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(citation for step in steps for citation in step.citations))


def _iter_described_steps(steps: StepSet) -> Iterator[Step]:
    """Yield each quantifier, preceded by its segmenter if that overrides `methods_text`."""
    for quantifier in steps.quantifiers:
        segmenter = steps.segmenters.get(quantifier.name)
        if segmenter and is_overridden(type(segmenter), Step, "methods_text"):
            yield segmenter
        yield quantifier
