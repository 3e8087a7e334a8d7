"""Writes work on small arrays out as straight-line code.

`regions` finds the work, and `loops` the loops that are all of it. `interpreter` records it in a
`trace`, whose elements are `terms`. `axes` chooses what goes in a vector's lanes, and `vectorizer`
builds the terms again with those. `schedule` puts them in order, and `emitter` writes LLVM IR.
"""
