#!/bin/bash
# Process 1 of User-mode Linux, whose root is the overlay host's, read-only. It lays its own overlay on that, as hostfs
# keeps no owners, and becomes systemd.
set -eu
export PATH=/usr/sbin:/usr/bin
modprobe --all overlay ipv6
mount -t tmpfs tmpfs /mnt
cd /mnt
mkdir upper work root
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
cd root
rm usr/sbin/policy-rc.d
pivot_root . .machine
exec chroot . /lib/systemd/systemd --unit=throwaway.service
