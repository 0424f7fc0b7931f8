# NVIDIA's open package is a whole tree, whose own makefile calls the kernel's.
MODULES := $(filter-out $(NV_EXCLUDE_KERNEL_MODULES),nvidia nvidia-drm nvidia-uvm)

modules:
	$(MAKE) -C /lib/modules/$(KERNEL_UNAME)/build KERNELRELEASE=$(KERNEL_UNAME) M=$(CURDIR)/kernel-open PARTS='$(MODULES)' modules

clean:
