"""An inspection as one self-contained web page."""
