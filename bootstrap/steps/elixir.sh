#!/usr/bin/env bash
source lib/common.sh
source lib/packages.sh
source lib/toolkit.sh

say "installing Erlang $ERLANG and Elixir $ELIXIR"
conda_install "$PREFIX"

if [[ ${SHA256-} ]] && ! grep -qsxF "$SHA256" "$PREFIX/elixir.sha256"; then
  say "compiling Elixir $ELIXIR, which conda-forge lacks"
  fetch_checked "$URL" "$SHA256" elixir.tar.gz
  mkdir elixir
  tar --extract --file elixir.tar.gz --directory elixir --strip-components 1 --no-same-owner
  PATH=$PREFIX/bin:$PATH HOME=$WORK LANG=C.UTF-8 make -C elixir install PREFIX="$PREFIX" || fail "Elixir does not compile"
  rm -rf elixir elixir.tar.gz
  echo "$SHA256" >"$PREFIX/elixir.sha256"
fi

# The prefix's bin/ also has a perl, an openssl and more, which must not shadow the system's.
mkdir -p "$PREFIX/commands"
for command in erl erlc escript epmd dialyzer elixir elixirc iex mix; do
  ln -sf "$PREFIX/bin/$command" "$PREFIX/commands/"
done
{
  prepend_var PATH "$PREFIX/commands"
  # +fnu: `ssh host command` may have no locale, and Elixir needs file names in UTF-8.
  # +sssdio: XLA's compiler runs on the VM's dirty IO threads and overflows their default stack.
  set_var ELIXIR_ERL_OPTIONS "+fnu +sssdio 128"
  # This Erlang calls its platform x86_64-conda-linux-gnu, for which no Hex package has a precompiled library.
  set_var TARGET_VENDOR unknown
} | write_env
load_env

found=$(elixir -e 'IO.write("#{System.version()} #{System.otp_release()}")') || fail "elixir does not start"
[[ $found == "$ELIXIR ${ERLANG%%.*}" ]] || fail "Elixir and OTP are $found, not $ELIXIR ${ERLANG%%.*}"
say "Elixir $ELIXIR on OTP $ERLANG in $PREFIX"
