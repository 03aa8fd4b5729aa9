# shellcheck shell=bash
need_packages postgresql
