#!/bin/sh
# The device needs the module, which /run/uvm-loaded stands for.
[ "$*" = '-u -c 0' ] && [ -e /run/uvm-loaded ] && touch /dev/nvidia-uvm
