#!/usr/bin/env bash
# A Python of its own, with packages from PyPI.
source lib/common.sh
source lib/packages.sh
source lib/environment.sh
source lib/python-packages.sh
source lib/wheels.sh
source lib/xla.sh

title=$NAME${VERSION:+ $VERSION}
[[ $STEP != project && $STEP != env-* ]] || title=$NAME
say "installing $title"
conda_install "$PREFIX"
install_python_packages

{
  [[ -z ${OWN_CUDA-} ]] || hide_toolkit
  # TensorFlow does not always find the libraries that its own extra installs.
  if [[ ${OWN_CUDA-} == wheels ]]; then
    for folder in "$PREFIX"/lib/python3.??/site-packages/nvidia/*/lib "$PREFIX"/lib/python3.?/site-packages/nvidia/*/lib; do
      [[ ! -d $folder || -L ${folder%/site-packages/*} ]] || prepend_var LD_LIBRARY_PATH "$folder"
    done
  elif [[ ${OWN_CUDA-} == conda ]]; then
    prepend_var LD_LIBRARY_PATH "$PREFIX/lib"
  fi
  [[ -z ${OWN_CUDA-} ]] || point_xla_at_own_tools
  [[ -z ${CONDA_CHANNELS-} ]] || run_activation_scripts
} | register_environment
install_source_packages
give_environment_to_user

if [[ ${MODULE-} ]]; then
  found=$(in_environment python -c "import $MODULE; print($MODULE.__version__)") || fail "$MODULE does not import in $NAME"
  [[ ${found%%+*}. == "$VERSION".* ]] || fail "$NAME has $MODULE $found, not $VERSION"
else
  in_environment python -c pass || fail "the Python of $NAME does not start"
fi
say "$title is ready: activate $NAME"
