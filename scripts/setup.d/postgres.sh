# shellcheck shell=bash
need_packages postgresql

# A second, newer PostgreSQL, in a place that the user postgres can read.
newest_postgres=/opt/walguard-tests/postgres
if [ ! -x $newest_postgres/bin/postgres ] && command -v micromamba >/dev/null; then
    echo "installing conda-forge's PostgreSQL in $newest_postgres" >&2
    (umask 022 && micromamba create --quiet --yes --prefix $newest_postgres \
        --override-channels --channel conda-forge 'postgresql<19' >/dev/null)
fi
[ -x $newest_postgres/bin/postgres ] ||
    echo "WARNING: without micromamba, the tests of conda-forge's PostgreSQL CANNOT RUN" >&2
