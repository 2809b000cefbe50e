"""Fill in the page's template."""

from pathlib import Path

import jinja2
from markupsafe import Markup

from tvm_rnn.driver.build import Build
from tvm_rnn.frontend.problems import printable
from tvm_rnn.inspect.exported import read_exported
from tvm_rnn.inspect.html import diagram, wording
from tvm_rnn.inspect.html.after import draw_after
from tvm_rnn.inspect.html.before import draw_before
from tvm_rnn.inspect.html.memory import draw_memory
from tvm_rnn.inspect.html.timeline import Timeline
from tvm_rnn.inspect.result import Inspection
from tvm_rnn.version import __version__


def render_page(
    inspection: Inspection, built: Build | None, model: Path, signature: str | None
) -> bytes:
    """A model that could not be compiled has no build, and its page has the verdict alone."""
    context: dict[str, object] = {"inspection": inspection, "model": model.name, "timeline": None}
    if built:
        timeline = Timeline(built.program, built.interface)
        context |= {
            "timeline": timeline,
            "memory": draw_memory(timeline),
            "before": draw_before(read_exported(model, signature)),
            "after": draw_after(timeline),
        }
    return _TEMPLATES.get_template("page.html.j2").render(context).encode()


def _as_text(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value)) if is_text else value


def _tip(lines: list[str]) -> Markup:
    return Markup("&#10;").join(printable(line) for line in lines if line)


def _percent(part: float, whole: float) -> str:
    return f"{round(100 * part / whole, 4) if whole else 0:g}%"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tvm_rnn.inspect.html"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    counted=wording.counted,
    duration=wording.duration,
    number="{:,}".format,
    percent=_percent,
    shorten=diagram.shorten,
    tip=_tip,
)
_TEMPLATES.globals.update(box_height=diagram.BOX_HEIGHT, version=__version__)
