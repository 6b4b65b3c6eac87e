"""Parse, order and normalise the free-text names of a study's visits."""

import datetime
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

_BASELINE_POSITION = -1e9
_POSITION_BY_KEYWORD = {
    r"screen(ing)?": -2e9,
    r"base ?line|base|bl|pre(.?(op|treatment|dose))?|before|initial|first|start": (
        _BASELINE_POSITION
    ),
    r"post(.?(op|treatment|dose))?|after|second": 1e9,
    r"follow.?up|fu": 2e9,
    r"final|last|end|exit": 3e9,
}
_DAYS_PER_UNIT = {
    "min|mins|minutes?": 1 / 1440, "h|hrs?|hours?": 1 / 24, "d|days?": 1, "w|wks?|weeks?": 7,
    "m|mo|mos|mths?|months?": 365.25 / 12, "y|yrs?|years?": 365.25,
}  # fmt: skip


class _ParsedVisit(NamedTuple):
    # "date" or "time" (both in days), or "count of WORD". Empty for a keyword such as `baseline`
    # and for a plain 0, which are comparable with every scale.
    scale: str
    position: float


_BASELINE = _ParsedVisit("", _BASELINE_POSITION)


def sort_visits(visits: Collection[str]) -> list[str] | None:
    """Return `visits` in chronological order, or None if their names do not determine it."""
    parsed_visits = {
        visit: parsed for visit in visits if (parsed := _parse_visit(visit.casefold()))
    }
    positions = {visit: parsed.position for visit, parsed in parsed_visits.items()}
    scales = {parsed.scale for parsed in parsed_visits.values()} - {""}
    if len(visits) > 1 and (len(set(positions.values())) < len(visits) or len(scales) > 1):
        return None
    return sorted(visits, key=lambda visit: positions.get(visit, 0))


def find_baseline(sorted_visits: Sequence[str]) -> str:
    """Return the visit whose name means baseline, or else the first."""
    matches = (visit for visit in sorted_visits if _parse_visit(visit.casefold()) == _BASELINE)
    return next(matches, sorted_visits[0])


def parse_visit_days(visits: Iterable[str]) -> list[float] | None:
    """Return each visit in days, or None unless all are named like `baseline` or `3 months`."""
    days = []
    for visit in visits:
        parsed = _parse_visit(visit.casefold())
        if parsed in (_BASELINE, _ParsedVisit("", 0)):
            days.append(0.0)
        elif parsed and parsed.scale == "time":
            days.append(parsed.position)
        else:
            return None
    return days


def normalise_visit_names(subject_visits: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Map each case-folded visit name in the (subject, visit) pairs to its canonical name.

    Synonyms such as `3 months` and `M3` take the name that most subjects have, unless some
    subject has both.
    """
    canonical_names: dict[str, str] = {}
    subjects, synonyms = defaultdict(set), defaultdict(list)
    for subject, visit in subject_visits:
        canonical_names.setdefault(visit.casefold(), visit)
        subjects[visit.casefold()].add(subject.casefold())
    for visit in canonical_names:
        synonyms[_parse_visit(visit) or visit].append(visit)
    for names in synonyms.values():
        subject_sets = [subjects[name] for name in names]
        if len(set().union(*subject_sets)) == sum(map(len, subject_sets)):
            commonest = max(names, key=lambda name: len(subjects[name]))
            canonical_names |= dict.fromkeys(names, canonical_names[commonest])
    return canonical_names


def map_dates_to_visits(subject_visits: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Map each (subject, date) pair to `visit 1`, `visit 2` and so on, counted per subject.

    The result is empty if any visit is not a date, or if one subject attended on all the dates.
    """
    dates, dates_by_subject = {}, defaultdict(set)
    for subject, visit in subject_visits:
        parsed = _parse_visit(visit.casefold())
        if not parsed or parsed.scale != "date":
            return {}
        dates[subject, visit] = parsed.position
        dates_by_subject[subject.casefold()].add(parsed.position)
    if len(set(dates.values())) <= max(map(len, dates_by_subject.values()), default=0):
        return {}
    return {
        pair: f"visit {sum(other <= date for other in dates_by_subject[pair[0].casefold()])}"
        for pair, date in dates.items()
    }


@lru_cache(maxsize=4096)
def _parse_visit(visit: str) -> _ParsedVisit | None:
    """Parse a case-folded visit name, or return None if it has no recognised form."""
    for pattern, position in _POSITION_BY_KEYWORD.items():
        if re.fullmatch(pattern, visit):
            return _ParsedVisit("", position)
    if re.match(r"[0-9]{4}([-/.])[0-9]{2}\1[0-9]{2}", visit):
        try:
            date = datetime.datetime.fromisoformat(re.sub("[/.]", "-", visit, count=2).upper())
        except ValueError:
            return None
        elapsed = date.replace(tzinfo=None) - datetime.datetime.min
        return _ParsedVisit("date", elapsed.total_seconds() / 86400)
    match = re.fullmatch(r"([^0-9]*?)[ _#-]*?((?:^-)?[0-9]+(?:[.,][0-9]+)?)[ _-]*([^0-9]*)", visit)
    if match is None:
        return None
    word, number = (match[1] + match[3]).strip(" _-."), float(match[2].replace(",", "."))
    for unit_pattern, days in _DAYS_PER_UNIT.items():
        if re.fullmatch(unit_pattern, word):
            return _ParsedVisit("time", round(number * days, 6))
    return _ParsedVisit("" if number == 0 and not word else f"count of {word}", number)
