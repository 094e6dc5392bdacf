"""A test of the promise itself: the fleet is broken while Trimtab is disturbed, and the rig knows the truth."""
