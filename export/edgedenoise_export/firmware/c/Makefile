# make           libedgedenoise.a
# make check     compare the library with the golden sequence
# make bench     print the preprocessing and postprocessing times of one core; FORMAT is rgb24, nv12 or bayer
# make example   a program that runs an ONNX model on a raw file; give ONNXRUNTIME_ROOT
#
# Another CPU:   make check CC=aarch64-linux-gnu-gcc LDFLAGS=-static RUN=qemu-aarch64

CFLAGS = -std=c99 -O3 -Wall -Wextra -pedantic
FORMAT =
RUN =
ONNXRUNTIME_ROOT = /usr/local

ONNXRUNTIME_FLAGS = \
	$(foreach directory,include include/onnxruntime include/onnxruntime/core/session, \
		-isystem "$(ONNXRUNTIME_ROOT)/$(directory)") \
	-L"$(ONNXRUNTIME_ROOT)/lib" -Wl,-rpath,"$(ONNXRUNTIME_ROOT)/lib" -lonnxruntime
OBJECTS = $(foreach name,isp preprocess postprocess seams state statistics tables,edgedenoise_$(name).o)
HEADERS = edgedenoise_isp.h edgedenoise_internal.h edgedenoise_model.h program_support.h golden_settings.h
BUILD_FLAGS = $(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $(ONNXRUNTIME_ROOT)

.PHONY: all check bench example clean FORCE
all: libedgedenoise.a

check: edn_check
	@$(RUN) ./edn_check

bench: edn_bench
	@$(RUN) ./edn_bench $(FORMAT)

example: edn_example

libedgedenoise.a: $(OBJECTS)
	@$(AR) rcs $@ $^

edn_check edn_bench: edn_%: %.o program_support.o $(OBJECTS)
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@

edn_example: example.c program_support.o $(OBJECTS)
	@$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $^ -o $@ $(ONNXRUNTIME_FLAGS)

# Commands are not echoed, so that the output of `make bench` is valid JSON.
%.o: %.c $(HEADERS) .build_flags
	@$(CC) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

# This file changes with the compiler or its flags, so that objects for another CPU are never reused.
.build_flags: FORCE
	@echo '$(BUILD_FLAGS)' | cmp -s - $@ || echo '$(BUILD_FLAGS)' > $@

clean:
	@$(RM) $(OBJECTS) check.o bench.o program_support.o libedgedenoise.a edn_check edn_bench edn_example .build_flags
