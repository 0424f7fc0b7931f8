#!/bin/sh
# What a first driver's packages find as `update-initramfs`. They ask for an update to keep nouveau out, which
# `prepare` has seen to. A kernel that comes along with them still gets its own.
[ "$*" = -u ] || PATH=${PATH#*:} exec update-initramfs "$@"
