# The incremental build: one object for each file, with no use of the packed header.
# Use ./build.sh, which finds the compilers and libraries, and passes them here:
#
#   OUT                       the folder of the programs
#   C_COMMAND, CXX_COMMAND    a compiler with its flags; the second is for the emulator
#   LIBS, CUDA_LIBS           what a program links
#
# It also keeps each command in a file under OUT, so that a change of flags builds anew.

ifndef OUT
.PHONY: all
all:
	@./build.sh
else

SHELL := bash
MAKEFLAGS += --no-builtin-rules --silent
.DELETE_ON_ERROR:
.SECONDARY:

under = $(sort $(shell find $(2) -name '$(1)'))

LIBRARY := $(call under,*.c,src)
BACKEND := $(call under,*.cu,src/cuda)
SUPPORT := $(call under,*.c,tests/support)
EMULATOR := $(call under,*.cpp,tests/gpu/emulator)
EXAMPLES := train own_loop from_memory detect_frames detect_streams own_model

# A program with a GPU backend shares the CPU's objects, but for the files that ask if there is one.
CUDA_AWARE := $(shell grep -l YOLODIST_CUDA $(LIBRARY) $(SUPPORT))
objects = $(1:%=$(OUT)/objects/%.o) $(OUT)/objects/link
gpu_objects = $(call objects,$(filter-out $(CUDA_AWARE),$(1)) $(addprefix with-cuda/,$(filter $(CUDA_AWARE),$(1))))
emulated_objects = $(patsubst %,$(OUT)/emu/%.o,$(EMULATOR) $(1))

compile = mkdir -p $(@D) && $(value $(1)) $(2) -MMD -MP -MT '$$(OUT)$(@:$(OUT)%=%)' -c $< -o $@
link = $(value $(1)) $(filter %.o,$^) $(2) $(value LIBS) -o $@

$(OUT)/objects/%.c.o: %.c $(OUT)/objects/flags
	$(call compile,C_COMMAND)
$(OUT)/objects/with-cuda/%.c.o: %.c $(OUT)/objects/flags
	$(call compile,C_COMMAND,-DYOLODIST_CUDA)
$(OUT)/emu/%.cpp.o: %.cpp $(OUT)/emu/flags
	$(call compile,CXX_COMMAND,-x c++)
# As with nvcc, the runtime's header comes first. The emulator itself reports what the alignment
# checks find, so the sanitizer's library is not linked.
$(OUT)/emu/%.cu.o: %.cu $(OUT)/emu/flags
	$(call compile,CXX_COMMAND,-x c++ -include cuda_runtime.h -fsanitize=alignment -fno-sanitize-recover=alignment)

-include $(shell find $(OUT)/objects $(wildcard $(OUT)/emu) -name '*.d')

# ---- For the CPU alone

$(OUT)/yolodist-cpu: $(call objects,$(LIBRARY) examples/yolodist.c)
	$(call link,C_COMMAND)
$(OUT)/shapes: $(call objects,examples/shapes.c)
	$(call link,C_COMMAND)
$(OUT)/example-%: $(call objects,$(LIBRARY) examples/%.c)
	$(call link,C_COMMAND)
$(OUT)/bench-%: $(call objects,$(LIBRARY) tests/bench/%.c)
	$(call link,C_COMMAND)

CPU_TESTS := $(call under,*.c,tests/fuzz/targets) $(call under,*.c,tests/unit) $(call under,*.c,tests/scenario)
$(OUT)/test-runner: $(call objects,$(LIBRARY) $(SUPPORT) $(CPU_TESTS)) | $(EXAMPLES:%=$(OUT)/example-%)
	$(call link,C_COMMAND)

# The test's allocator includes memory.c, with the hooks defined.
WRAPPED := qsort open opendir mmap pthread_create
$(OUT)/allocation-runner: $(call objects,$(filter-out src/base/memory.c,$(LIBRARY)) $(SUPPORT) $(call under,*.c,tests/allocation))
	$(call link,C_COMMAND,$(WRAPPED:%=-Xlinker --wrap=%))

# No target runs the kernels, which take minutes to instrument.
$(OUT)/fuzzer: $(call objects,$(LIBRARY) $(SUPPORT) $(call under,*.c,tests/fuzz))
	$(call link,C_COMMAND)
ifdef FUZZING
$(filter %.o,$(call objects,$(call under,kernels*.c,src tests/support))): C_COMMAND := $(value C_COMMAND) -fno-sanitize=all
endif

# ---- With the emulator

$(OUT)/yolodist-emu: $(call gpu_objects,$(LIBRARY) examples/yolodist.c) $(call emulated_objects,$(BACKEND))
	$(call link,CXX_COMMAND)
$(OUT)/own_cuda_model-emu: $(call gpu_objects,$(LIBRARY)) $(call emulated_objects,$(BACKEND) examples/own_cuda_model.cu)
	$(call link,CXX_COMMAND)
$(OUT)/emu-test-runner: $(call gpu_objects,$(LIBRARY) $(SUPPORT) $(call under,*.c,tests/gpu)) \
                        $(call emulated_objects,$(BACKEND) $(call under,*.cu,tests/gpu))
	$(call link,CXX_COMMAND)

# The counter includes the files of the kernels, to know the types of their arguments.
COUNTED := $(shell sed -n 's|^.include "\(.*\.cu\)"|src/\1|p' tests/bench/budget.cu)
$(OUT)/gpu-budget: $(call gpu_objects,$(LIBRARY)) \
                   $(call emulated_objects,$(filter-out $(COUNTED),$(BACKEND)) tests/bench/budget.cu)
	$(call link,CXX_COMMAND,-Xlinker --wrap=yd_cuda_train_driver)

# ---- With the objects that scripts/cuda.sh makes from the packed backend

ifdef CUDA_LIBS
GPU_TESTS := $(LIBRARY) $(SUPPORT) $(call under,op_table*.c,tests/gpu) tests/gpu/cpu_comparison_test.c
$(OUT)/yolodist: $(call gpu_objects,$(LIBRARY) examples/yolodist.c) $(OUT)/cuda/yolodist_cuda.o
	$(call link,C_COMMAND,$(value CUDA_LIBS))
$(OUT)/gpu-test-runner: $(call gpu_objects,$(GPU_TESTS)) $(OUT)/cuda/yolodist_cuda.o
	$(call link,C_COMMAND,$(value CUDA_LIBS))
$(OUT)/gpu-test-runner-sm75: $(call gpu_objects,$(GPU_TESTS)) $(OUT)/cuda-sm75/yolodist_cuda.o
	$(call link,C_COMMAND,$(value CUDA_LIBS))
else
$(OUT)/yolodist: $(call objects,$(LIBRARY) examples/yolodist.c)
	$(call link,C_COMMAND)
endif

endif
