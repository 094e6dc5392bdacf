"""Nodes with no agent, which callers write into the catalog. Trimtab lists them as given, and checks nothing."""
