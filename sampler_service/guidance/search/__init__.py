"""Notices where the mask overrules the model, and searches for the value that the model meant.

`places` says which value a reply has reached. `overrules` tells a real disagreement from one of layout.
`lookback` holds a value's last tokens back, so that they can be replaced. `candidates` extends a candidate by
a token, `ranks` ranks those when sampling, and `beams` chooses which to extend, and which wins.
"""
