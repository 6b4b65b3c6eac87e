"""Render the report's Jinja templates."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from choroidkit.figures.number_format import format_value, get_column_label
from choroidkit.version import __version__

if TYPE_CHECKING:
    import jinja2


def render_template(template: str, **values: Any) -> str:
    return _create_environment().get_template(template).render(**values)


@cache
def _create_environment() -> "jinja2.Environment":
    import jinja2
    from markupsafe import Markup

    def format_inline_code(text: str) -> Markup:
        """Escape `text`, and wrap each span between backticks in a `<code>` element."""
        parts = enumerate(text.split("`"))
        return Markup().join(
            Markup("<code>%s</code>") % part if index % 2 else part for index, part in parts
        )

    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, auto_reload=False
    )
    environment.globals |= {"format_value": format_value, "get_column_label": get_column_label}
    environment.globals["version"] = __version__
    environment.filters["format_inline_code"] = format_inline_code
    return environment
