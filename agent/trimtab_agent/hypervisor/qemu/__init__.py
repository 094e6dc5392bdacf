"""Real guests, through libvirt and QEMU. Only this package needs the `libvirt` extra."""
