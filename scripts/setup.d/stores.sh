# The daemons that tests/daemons/{etcd,zookeeper,redis,rocksdb}.rs run.
# shellcheck shell=bash
need_packages etcd-server etcd-client openssl libfaketime zookeeper redis-server redis-tools rocksdb-tools librocksdb-dev
command -v javac >/dev/null || need_packages openjdk-17-jdk-headless
