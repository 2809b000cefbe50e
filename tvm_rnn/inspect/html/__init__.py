"""An inspection as one self-contained web page."""

from tvm_rnn.inspect.html.page import render_page

__all__ = ["render_page"]
