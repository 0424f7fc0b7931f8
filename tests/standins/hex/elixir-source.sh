#!/usr/bin/env bash
# Stands in for the source of Elixir 1.14: an archive whose `make install` copies Debian 12's build.
set -euo pipefail
# shellcheck source=tests/standins/hex/debian.sh
source debian.sh

from_debian deb bookworm download elixir
dpkg --extract elixir_*.deb elixir
# shellcheck disable=SC2016 # for make
printf 'install:\n\t%s\n' 'cp -r usr/lib/elixir $(PREFIX)/lib/ && ln -sf $(PREFIX)/lib/elixir/bin/* $(PREFIX)/bin/' \
  >elixir/Makefile
tar -czf elixir.tar.gz elixir
