# shellcheck shell=bash
# The daemons that run on a JVM. Their tests have Maven fetch the jars on first use.
command -v javac >/dev/null || need_packages openjdk-17-jdk-headless
command -v mvn >/dev/null || need_packages maven
need_packages iproute2
