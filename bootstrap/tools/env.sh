# shellcheck shell=sh
# Written by gpurig. Puts the installed toolkits and frameworks in reach; safe to source twice.

gpurig_prepend() {
  eval "gpurig_old=\${$1-}"
  case ":${gpurig_old-}:" in
    *":$2:"*) ;;
    *) export "$1=$2${gpurig_old:+:$gpurig_old}" ;;
  esac
}

# shellcheck source=bootstrap/tools/activate.sh
. /opt/gpurig/activate.sh
gpurig_prepend PATH /opt/gpurig/bin
gpurig_prepend JUPYTER_PATH /opt/gpurig/jupyter

for gpurig_file in /opt/gpurig/env.d/*.sh; do
  # Within an active environment these are set already, and some are hidden on purpose.
  if [ -r "$gpurig_file" ] && [ -z "${GPURIG_ENV-}" ]; then
    # shellcheck source=/dev/null
    . "$gpurig_file"
  fi
done
unset gpurig_file gpurig_old

# Debian leaves dkms and modinfo off a user's PATH.
case ":$PATH:" in
  *:/usr/sbin:*) ;;
  *) PATH=$PATH:/usr/sbin ;;
esac

# The user's project is the default environment. gpurig's own steps and helpers must keep the system's python3.
# shellcheck disable=SC3028 # other shells leave both unset
case ${BASH_EXECUTION_STRING-}${ZSH_EXECUTION_STRING-} in
  'python3 -I '* | *'exec(job["runner"])'*) ;;
  *)
    if [ -z "${GPURIG-}" ] && [ -r /opt/gpurig/envs/project.sh ]; then
      # A login shell resets PATH, also within an active environment.
      case ${GPURIG_ENV:+:$PATH:} in
        *":${CONDA_PREFIX-}/bin:"*) ;;
        *) activate "${GPURIG_ENV:-project}" ;;
      esac
    fi
    ;;
esac
