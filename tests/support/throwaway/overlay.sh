#!/bin/bash
# overlay.sh SCRATCH KEPT... -- COMMAND...: in namespaces of its own, runs COMMAND on an overlay of / that is held in
# memory. SCRATCH/shared is the one folder that it can write through to. Each KEPT folder is read-only.
set -eu
scratch=$1 && shift
mount -t tmpfs tmpfs "$scratch/layers"
cd "$scratch/layers"
mkdir upper work root
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
cd root
while [ "$1" != -- ]; do # they may be on other file systems, which the overlay leaves out
    mount --mkdir --bind -o ro "$1" ".$1" && shift
done
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
mount --mkdir --bind "$scratch/shared" run/shared
mkdir dev/{net,shm}
cp -a /dev/{null,zero,random,urandom,tty,fd,stdin,stdout,stderr} dev/
cp -a /dev/net/tun dev/net/
printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin usr/sbin/policy-rc.d
rm -rf etc/apt/sources.list etc/apt/sources.list.d/* var/lib/apt/lists/* etc/yum.repos.d
mkdir .machine
pivot_root . .machine
umount --lazy /.machine
cd /
ip link set lo up
exec "${@:2}"
