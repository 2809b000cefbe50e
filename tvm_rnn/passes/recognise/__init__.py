"""Recognise: name the cells, with the tables of `relay_patterns` and the BYOC passes of TVM."""
