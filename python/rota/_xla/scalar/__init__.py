"""Writes work on small arrays out as straight-line code.

`steps` goes through a module. `survey` tells what is small, `regions` joins it, and `loops` takes
the loops that hold nothing else. `interpreter` records such work in a `trace`, whose elements are
`terms`, and whose zeros `structural` tells apart.
`axes` chooses what goes in a vector's lanes, `vectorizer` builds the terms again with
those, and `costs` says whether they beat XLA. `shortcut` leaves out the user's zeros. `schedule`
puts the terms in order, and `emitter` writes LLVM IR. `lines` and `tape` keep where each came from.
"""
