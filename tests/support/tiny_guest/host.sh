#!/bin/bash
# Usage: host.sh FOLDER, as process 1 of new mount, network and PID namespaces.
# Runs a system libvirtd, which alone can make networks, and keeps all that it writes off this machine.
set -eu
folder=$1
[ $$ = 1 ] || exit
umount --recursive --lazy /sys # and the machine's cgroups with it
mount -t sysfs sysfs /sys
for place in /run /var/lib /var/log /var/cache; do mount -t tmpfs -o mode=755 tmpfs $place; done
mkdir /run/{upper,work,sshd}
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work overlay /etc
[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm
ip link set lo up

# libvirtd looks its usual account up even when it is told to use another.
getent passwd libvirt-qemu || useradd --system --user-group --no-log-init libvirt-qemu
usermod --password '*' root # sshd refuses a locked account
rm -rf /etc/libvirt
mkdir /etc/libvirt
cat >/etc/libvirt/libvirtd.conf <<END
unix_sock_dir = "$folder"
auth_unix_rw = "none"
END
cat >/etc/libvirt/qemu.conf <<END
user = "root"
group = "root"
security_driver = "none"
stdio_handler = "file"
dynamic_ownership = 0
cgroup_controllers = []
namespaces = []
max_core = 0
END
libvirtd &
wait # bash stays, to reap each QEMU
