# Builds the stand-in module in a moment, where real headers take seconds.
include $(M)/Kbuild

modules:
	for part in $(obj-m:.o=); do gcc -Iinclude -c $(M)/$$part.c -o $(M)/$$part.ko || exit; done

clean:
