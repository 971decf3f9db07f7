def as_labelled(d, split): return d
