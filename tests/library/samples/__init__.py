"""A sample call or several for every op of the library, one file to a family."""

from library.samples import elementwise, indexing, layers, layout, reductions, windows

SAMPLES = [
    sample
    for family in (elementwise, reductions, layout, indexing, windows, layers)
    for sample in family.SAMPLES
]
