"""Instantiate the steps that a processing config names, with their options."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from choroidkit.errors import UsageError
from choroidkit.plugin.registry import AnyStep, get_registry
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import BaseExporter, Estimator, Quantifier, Reader, Segmenter, Step
from choroidkit.settings.processing_config import ProcessingConfig


class StepSet:
    """The step instances of `config`.

    Each of `overrides` replaces the installed step with the same type and name.

    Attributes:
        config: The effective config, with explicit defaults and only the options of these steps.
        warnings: Messages on how that differs from the requested config.
    """

    def __init__(self, config: ProcessingConfig, overrides: Sequence[Step] = ()) -> None:
        self._options, self._overrides = config.options, overrides
        self.warnings: list[str] = []
        # Use registration order, so that the built-in quantifiers keep their mask names.
        order = {name: index for index, name in enumerate(get_registry().get_steps(Quantifier))}
        names = sorted(
            {get_registry().primary_quantifier, *config.quantifiers},
            key=lambda name: (order.get(name, len(order)), name),
        )
        self.quantifiers = [self._create_step(Quantifier, name) for name in names]
        self.segmenters = {
            quantifier.name: self._create_step(Segmenter, segmenter)
            if isinstance(segmenter, str)
            else segmenter
            for quantifier in self.quantifiers
            if (segmenter := quantifier.segmenter())
        }
        self.estimator = self._select_estimator(config.method)
        self.cross_check_estimator = self.fovea_estimator = None
        if config.cross_check and self.estimator.cross_check_method:
            self.cross_check_estimator = self._create_step(
                Estimator, self.estimator.cross_check_method
            )
        # If the method detects no fovea, the default method supplies one, only for the regions.
        if config.quantifiers and "fovea" not in self.estimator.gives:
            self.fovea_estimator = self._create_step(Estimator, get_registry().default_method)
        exporter_names = (_find_exporter(flag) for flag, value in config.outputs if value is True)
        self.exporters = [
            self._create_step(BaseExporter, name) for name in dict.fromkeys(exporter_names) if name
        ]
        self.config = self._resolve_config(config)

    def __iter__(self) -> Iterator[Step]:
        yield from self.estimators
        yield from self.measurement_steps
        yield from self.exporters

    @property
    def estimators(self) -> list[Estimator]:
        return [
            step
            for step in (self.estimator, self.cross_check_estimator, self.fovea_estimator)
            if step
        ]

    @property
    def measurement_steps(self) -> list[Step]:
        return [*self.segmenters.values(), *self.quantifiers]

    def validate(self, runtime: Runtime) -> None:
        """Raise `UsageError` if any step would fail on every scan."""
        for step in self:
            step.check(runtime)

    def get_reader(self, name: str) -> Reader:
        return self._create_step(Reader, name)

    def _create_step(self, step_type: type[AnyStep], name: str) -> AnyStep:
        for step in self._overrides:
            if isinstance(step, step_type) and step.name == name:
                return step
        return get_registry().create_step(step_type, name, self._options)

    def _select_estimator(self, method: str) -> Estimator:
        estimator = self._create_step(Estimator, method)
        for quantifier in self.quantifiers:
            needs_boundaries = (
                "boundaries" in quantifier.needs or quantifier.name in self.segmenters
            )
            if needs_boundaries and "boundaries" not in estimator.gives:
                if estimator in self._overrides:
                    raise UsageError(f"{quantifier.name} needs boundaries and {method} has none")
                fallback = get_registry().default_method
                self.warnings.append(
                    f"{quantifier.name} needs boundaries and {method} has none: using {fallback}."
                )
                return self._create_step(Estimator, fallback)
        return estimator

    def _resolve_config(self, config: ProcessingConfig) -> ProcessingConfig:
        readers = {name for name in config.options if name in get_registry().get_steps(Reader)}
        used_names = {step.name for step in self if step not in self._overrides} | readers
        options = {}
        for name in sorted({*used_names, *config.options}):
            is_known = name in get_registry().steps_by_name or name in config.options
            step_options = config.get_step_options(name) if is_known else None
            if step_options and name in used_names:
                options[name] = step_options.model_dump(mode="json", exclude_none=True)
        quantifiers = tuple(quantifier.name for quantifier in self.quantifiers)
        update = {
            "method": self.estimator.name,
            "quantifiers": quantifiers if config.quantifiers else (),
            "options": {name: values for name, values in options.items() if values},
        }
        return config.model_copy(update=update)


def _find_exporter(output_flag: str) -> str | None:
    return get_registry().find_name(BaseExporter, lambda step: output_flag in step.output_flags)


def get_step_set(config: ProcessingConfig) -> StepSet:
    """Return the installed steps of `config`. They are cached, so a cohort's scans share them."""
    return _build_cached_step_set(config.model_dump_json())


@lru_cache(maxsize=64)
def _build_cached_step_set(config_json: str) -> StepSet:
    return StepSet(ProcessingConfig.model_validate_json(config_json))
