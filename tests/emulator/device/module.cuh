// What the host compiler is given for a kernel: its source, and the record by which the stand-in driver calls it.
#include "prelude.cuh"

#include "kernel.cu"

// The linker's bounds of the zeroed statics, which in a kernel are its __shared__ variables.
extern "C" [[gnu::visibility("hidden")]] char __bss_start[], _end[];

using RunSignature = decltype(emulated::signature_of(run));
extern "C" const Kernel machine_kernel = {RunSignature::CALL<run>, RunSignature::COUNT, __bss_start, _end};
