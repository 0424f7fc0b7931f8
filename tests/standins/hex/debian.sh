# shellcheck shell=bash
# Downloads from any release of Debian. Lists of our own keep it away from the guest's packages.

# from_debian deb|deb-src RELEASE COMMAND...
from_debian() {
  local apt=(
    apt-get -qq -o Dir::Etc::SourceList="$PWD/apt/sources.list" -o Dir::Etc::SourceParts=-
    -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" -o Acquire::Languages=none -o Acquire::Retries=3
  )
  mkdir -p apt/lists/partial
  apt-get indextargets --format "$1 \$(REPO_URI) $2 main" 'Label: Debian' | sort -u >apt/sources.list
  "${apt[@]}" update
  "${apt[@]}" "${@:3}"
}
