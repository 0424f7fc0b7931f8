# shellcheck shell=bash
# Added by gpurig: nvidia-drm serves displays alone, and takes a fifth of the build.
# A file in /etc/dkms can change entries but not drop one, so the last entry takes this one's place here.
for gpurig_index in "${!BUILT_MODULE_NAME[@]}"; do
  [[ ${BUILT_MODULE_NAME[gpurig_index]} == nvidia-drm ]] || continue
  gpurig_last=$((${#BUILT_MODULE_NAME[@]} - 1))
  for gpurig_list in BUILT_MODULE_NAME BUILT_MODULE_LOCATION DEST_MODULE_NAME DEST_MODULE_LOCATION STRIP; do
    gpurig_entry="${gpurig_list}[$gpurig_last]"
    unset "${gpurig_list}[$gpurig_index]"
    [[ -z ${!gpurig_entry-} ]] || printf -v "${gpurig_list}[$gpurig_index]" %s "${!gpurig_entry}"
    unset "$gpurig_entry"
  done
  [[ -z ${MAKE[0]-} ]] || MAKE[0]+=" NV_EXCLUDE_KERNEL_MODULES=nvidia-drm"
  break
done
