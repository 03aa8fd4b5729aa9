# shellcheck shell=bash
# A run with no filter has the guests only under --all.
if [ -n "${all:-}" ] || [ $# != 0 ]; then
    need_packages qemu-system-x86 mmdebstrap
fi
