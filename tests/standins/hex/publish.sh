#!/usr/bin/env bash
# publish.sh URL: turns packages/* into the signed repository public/, with Debian's Hex and rebar3 in installs/.
set -euo pipefail
# shellcheck source=tests/standins/hex/debian.sh
source debian.sh
url=$1 here=$PWD users_mix_home=${MIX_HOME:-$HOME/.mix}
# A Hex of our own, so that the user still has none.
export MIX_HOME=$here/mix HEX_OFFLINE=1
otp=$(erl -noshell -eval 'io:put_chars(erlang:system_info(otp_release)), halt().')

mkdir -p public/{installs/1.0.0,tarballs}
if ((otp >= 27)); then
  from_debian deb trixie download erlang-hex rebar3
  for package in *.deb; do dpkg --extract "$package" debian; done
  hex=debian/usr/lib/elixir/lib/hex
else
  # An older OTP loads neither of those, and Debian 12 has no Hex.
  from_debian deb bookworm download rebar3
  dpkg --extract rebar3_*.deb debian
  from_debian deb-src trixie source --download-only erlang-hex
  mkdir hex
  tar --extract --file erlang-hex_*.orig.tar.* --directory hex --strip-components 1
  env --chdir hex MIX_ENV=prod mix compile
  hex=hex/_build/prod/lib/hex
fi
mkdir -p mix/archives/hex
cp -r $hex mix/archives/hex/
openssl genrsa -out key.pem 2048

# offer FILE LIST OLD_LIST. Mix takes the last row that is not for a newer Elixir or OTP, and builds the file's name
# from it. Elixir 1.14 reads another list, which is signed and names no OTP.
offer() {
  local row
  row=1.0.0,$(sha512sum <"public/installs/1.0.0/$1" | cut -d' ' -f1),1.0.0
  echo "$row,27" >"public/installs/$2.csv"
  cp "public/installs/1.0.0/$1" "public/installs/1.0.0/${1/-otp-27/}"
  echo "$row" >"public/installs/$3.csv"
  openssl dgst -sha512 -sign key.pem "public/installs/$3.csv" | base64 >"public/installs/$3.csv.signed"
}
python3 -m zipfile --create public/installs/1.0.0/hex-1.0.0-otp-27.ez mix/archives/hex/hex
cp debian/usr/bin/rebar3 public/installs/1.0.0/rebar3-1.0.0-otp-27
offer hex-1.0.0-otp-27.ez hex hex-1.x
offer rebar3-1.0.0-otp-27 rebar rebar3-1.x

python3 pack.py packages public/tarballs
mix hex.registry build public --name hexpm --private-key key.pem

# The user trusts our key. This Hex ignores the mirror when it looks for a newer Hex, so its origin moves here too,
# to a folder without packages.
mkdir -p public/origin/installs
touch public/origin/installs/hex-1.x.csv
mix hex.repo set hexpm --public-key public/public_key --url "$url/origin"
((otp >= 27)) || install -D public/public_key "$users_mix_home/public_keys/mirror"
