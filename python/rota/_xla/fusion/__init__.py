"""Makes a "fusion" step of each sizeable reduction, with the arithmetic around it.

XLA adds up a row one element at a time, and goes through memory again for each reduction of a
normalization. Here `operations` says what a fusion can do, and `reshaping` restates reductions that
would fit badly. `groups` chooses the operations of one fusion, `expressions` turns those into
nodes, `code` turns nodes into instructions, `layout` orders the axes, and `steps` puts the step in
the module.
"""
