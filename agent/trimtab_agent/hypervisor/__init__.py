"""Makes this host a hypervisor: carries out orders for guests, and reports on them."""
