# make HIPCXX=hip-guard, or with a cache: make HIPCXX="hipcc-guard ccache clang++"
HIPCXX ?= clang++
HIPFLAGS ?= -O3 -nogpuinc -nogpulib --offload-arch=gfx90a,gfx1100
VPATH = ../../kernels

scale.hsaco:

%.hsaco: %.hip
	$(HIPCXX) $(HIPFLAGS) --cuda-device-only -MD -MP -c $< -o $@

-include scale.d
