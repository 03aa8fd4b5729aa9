# shellcheck shell=bash
# The releases in tests/bugs that are not jars. A run with no filter has them only under --all.
if [ -n "${all:-}" ] || [ $# != 0 ]; then
    need_conda postgres-12.2 'postgresql=12.2'
    need_conda postgres-15.8 'postgresql=15.8'
    need_conda java-8 'openjdk=8'
fi
