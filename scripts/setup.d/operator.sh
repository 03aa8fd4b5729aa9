# shellcheck shell=bash
need_packages prometheus systemd logrotate man-db dpkg-dev git curl jq bsdutils crun
need_crate cargo-deb 3.8.0
