#!/usr/bin/env bash
# Boots Debian under qemu, with no network, and runs guest.sh to test the package on a real systemd.
# FOLDER keeps the logs and the guest's root tree, made once from this machine's apt mirror.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

die() {
    echo "boot-test: $*" >&2
    exit 1
}

(($# == 2)) || die "usage: run.sh PACKAGE FOLDER"
((EUID == 0)) || die "debootstrap needs root"
for tool in debootstrap mke2fs qemu-system-x86_64; do
    command -v $tool >/dev/null || die "install debootstrap, e2fsprogs and qemu-system-x86"
done
here=$(cd "$(dirname "$0")" && pwd) package=$(realpath "$1")
[[ $(dpkg-deb -f "$package" Architecture) == amd64 ]] || die "the guest is amd64"
mkdir -p "$2" && cd "$2"

make_tree() {
    local suite mirror proxy=
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # apt expands the field, not the shell.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $suite" | sed -n 1p)
    [[ $mirror ]] || die "apt knows no mirror of Debian $suite; run apt-get update"
    eval "$(apt-config shell proxy Acquire::http::Proxy)"
    [[ -z $proxy ]] || export http_proxy=$proxy
    echo "boot-test: making the guest's tree, once"
    rm -rf --one-file-system tree
    debootstrap --variant=minbase \
        --include=dbus,jq,libpam-systemd,linux-image-cloud-amd64,systemd-sysv,udev \
        "$suite" tree "$mirror" >tree.log 2>&1 || die "debootstrap failed; see $PWD/tree.log"
    touch tree.made
}

in_tree() {
    DEBIAN_FRONTEND=noninteractive chroot tree "$@" >>tree.log 2>&1 || die "$1 failed; see $PWD/tree.log"
}

# Makes the root image, with the package's dependencies installed, since the guest has no network.
make_root() {
    local depends
    depends=$(dpkg-deb -f "$package" Depends)
    [[ root.img -nt tree.made && root.img -nt $here/boot-test.service &&
        $(<root.depends) == "$depends" ]] && return
    in_tree apt-get update
    in_tree apt-get satisfy -y --no-install-recommends "$depends"
    in_tree apt-get clean
    cp "$here/boot-test.service" tree/etc/systemd/system
    echo "$depends" >root.depends
    mke2fs -qF -t ext4 -d tree root.new 2G >/dev/null && mv root.new root.img
}

make_payload() {
    rm -rf payload payload.img && mkdir payload
    cp "$package" payload/kvserved.deb
    cp "$here/guest.sh" payload
    PYTHONPATH=$here/.. "${PYTHON:-python3}" -B -c \
        'import pathlib, support.tiny; support.tiny.write_talker(pathlib.Path("payload/model"))'
    mke2fs -qF -t ext4 -d payload payload.img 256M >/dev/null
}

[[ -e tree.made ]] || make_tree
make_root
make_payload

timeout --foreground 30m qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 1G \
    -nodefaults -display none -no-reboot -kernel tree/vmlinuz -initrd tree/initrd.img \
    -append 'root=/dev/vda rw console=ttyS0 panic=-1 quiet systemd.wants=boot-test.service' \
    -drive file=root.img,format=raw,if=virtio,snapshot=on \
    -drive file=payload.img,format=raw,if=virtio,readonly=on \
    -serial file:console.log -serial stdio </dev/null | sed -u 's/\r$//' | tee guest.log
grep -qx 'all passed' guest.log || die "it failed; the console is in $PWD/console.log"
