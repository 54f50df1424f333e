// The stand-in driver's memory. An allocation starts poisoned and ends against a page that faults. Device memory faults
// altogether unless a copy or a kernel is running.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <wchar.h>

#include "emulator.h"

enum { ALIGNMENT = 256, POISON = 0x7fff7fff };
static constexpr size_t TOTAL_BYTES = (size_t)8 << 30;

typedef struct Allocation {
    struct Allocation *next;
    char *pages, *start;
    size_t bytes;
    CUmemorytype type;
    int protection;
    CUcontext context;
    bool copied_in; // it may hold constants
} Allocation;

static Allocation *allocations;
static size_t device_bytes;
static atomic_long live, made;

long emulator_live_allocations(void) { return live; }
long emulator_total_allocations(void) { return made; }

void poison(void *memory, size_t bytes) { wmemset(memory, POISON, bytes / sizeof(wchar_t)); }

bool is_poisoned(const void *memory, size_t bytes) {
    const unsigned char *at = memory;
    for (size_t i = 0; i < bytes; i++)
        if (at[i] != ((uintptr_t)&at[i] % 2 ? 0x7f : 0xff)) return false;
    return true;
}

char *pages_map(size_t bytes) {
    const size_t span = whole(bytes, PAGE_BYTES) + PAGE_BYTES + PAGE_BYTES;
    char *guard = mmap(nullptr, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (guard == MAP_FAILED) return nullptr;
    mprotect(guard + PAGE_BYTES, bytes, PROT_READ | PROT_WRITE);
    return guard + PAGE_BYTES;
}

static void set_reach(Allocation *allocation, Reach reach) {
    if (!allocation || allocation->type != CU_MEMORYTYPE_DEVICE) return;
    int protection = PROT_NONE;
    if (reach == REACH_ALL) protection = PROT_READ | PROT_WRITE;
    if (reach == REACH_CONSTANTS && allocation->copied_in) protection = PROT_READ;
    if (protection != allocation->protection) mprotect(allocation->pages, allocation->bytes, protection);
    allocation->protection = protection;
}

void memory_reach(Reach reach) {
    for (Allocation *allocation = allocations; allocation; allocation = allocation->next) set_reach(allocation, reach);
}

static Allocation *holder(const void *address) {
    for (Allocation *allocation = allocations; allocation; allocation = allocation->next)
        if ((uintptr_t)address - (uintptr_t)allocation->start < allocation->bytes) return allocation;
    return nullptr;
}

bool memory_is_mapped(const void *address) {
    const Allocation *allocation = holder(address) ? holder(address) : holder((const char *)address - 1);
    return allocation && allocation->context == current_context();
}

static bool passes_end(const Allocation *allocation, const char *start, size_t bytes) {
    return allocation && bytes > (size_t)(allocation->start + allocation->bytes - start);
}

static char *address_of(CUdeviceptr pointer) { return (char *)pointer; }

static CUresult allocate(CUmemorytype type, size_t bytes, void **pointer) {
    if (!bytes) return refuse(CUDA_ERROR_INVALID_VALUE, "an allocation of no bytes");
    if (!may_synchronise()) return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "an allocation during a capture");
    if (bytes > TOTAL_BYTES - device_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    Allocation *allocation = malloc(sizeof *allocation);
    char *pages = allocation ? pages_map(bytes) : nullptr;
    if (!pages) {
        free(allocation);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    poison(pages, whole(bytes, PAGE_BYTES));
    char *start = pages + whole(bytes, PAGE_BYTES) - whole(bytes, ALIGNMENT);
    *allocation = (Allocation){allocations, pages, start, bytes, type, PROT_READ | PROT_WRITE, current_context()};
    set_reach(allocation, REACH_NOTHING);
    allocations = allocation;
    if (type == CU_MEMORYTYPE_DEVICE) device_bytes += bytes;
    live++;
    made++;
    *pointer = start;
    return CUDA_SUCCESS;
}

static CUresult release(CUmemorytype type, const void *pointer) {
    Allocation **link = &allocations;
    while (*link && (*link)->start != pointer) link = &(*link)->next;
    Allocation *allocation = *link;
    if (!allocation || allocation->type != type)
        return refuse(CUDA_ERROR_INVALID_VALUE, "%p is no allocation", pointer);

    const size_t bytes = allocation->bytes;
    set_reach(allocation, REACH_ALL);
    if (!is_poisoned(allocation->pages, (size_t)(allocation->start - allocation->pages)) ||
        !is_poisoned(allocation->start + bytes, whole(bytes, ALIGNMENT) - bytes)) {
        refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "something wrote just outside an allocation of %zu bytes", bytes);
        abort(); // no caller looks at what a free returns
    }
    munmap(allocation->pages - PAGE_BYTES, whole(bytes, PAGE_BYTES) + PAGE_BYTES + PAGE_BYTES);
    *link = allocation->next;
    free(allocation);
    if (type == CU_MEMORYTYPE_DEVICE) device_bytes -= bytes;
    live--;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *unused, size_t *total) {
    ENTER();
    *unused = TOTAL_BYTES - device_bytes;
    *total = TOTAL_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes) {
    ENTER();
    void *start = nullptr;
    const CUresult result = allocate(CU_MEMORYTYPE_DEVICE, bytes, &start);
    *pointer = (CUdeviceptr)start;
    return result;
}

CUresult cuMemFree(CUdeviceptr pointer) {
    ENTER_TO_RELEASE();
    return pointer ? release(CU_MEMORYTYPE_DEVICE, address_of(pointer)) : CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned) {
    ENTER();
    return allocate(CU_MEMORYTYPE_HOST, bytes, pointer);
}

CUresult cuMemFreeHost(void *pointer) {
    ENTER_TO_RELEASE();
    return pointer ? release(CU_MEMORYTYPE_HOST, pointer) : CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER();
    if (capture_of(stream)) return refuse(CUDA_ERROR_NOT_SUPPORTED, "captured copies are not emulated");
    if (!bytes) return CUDA_SUCCESS;
    Allocation *target = holder(address_of(to));
    Allocation *source = holder(address_of(from));
    if (!to || !from || passes_end(target, address_of(to), bytes) || passes_end(source, address_of(from), bytes))
        return refuse(CUDA_ERROR_INVALID_VALUE, "a copy of %zu bytes leaves its allocation", bytes);
    if (target) target->copied_in = true;
    set_reach(target, REACH_ALL);
    set_reach(source, REACH_ALL);
    memcpy(address_of(to), address_of(from), bytes);
    set_reach(target, REACH_NOTHING);
    set_reach(source, REACH_NOTHING);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    return cuMemcpyAsync(to, (CUdeviceptr)from, bytes, nullptr);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream) {
    ENTER();
    Allocation *target = holder(address_of(to));
    if (!target || to % sizeof value || passes_end(target, address_of(to), count * sizeof value))
        return refuse(CUDA_ERROR_INVALID_VALUE, "a fill of %zu words is unaligned or leaves its allocation", count);
    set_reach(target, REACH_ALL);
    wmemset((wchar_t *)address_of(to), (wchar_t)value, count);
    set_reach(target, REACH_NOTHING);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr pointer) {
    ENTER();
    const Allocation *allocation = holder(address_of(pointer));
    for (unsigned i = 0; i < count; i++) {
        switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)values[i] = allocation ? allocation->type : 0; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)values[i] = allocation ? 0 : CU_DEVICE_INVALID; break;
        case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)values[i] = allocation ? allocation->context : nullptr; break;
        default: return refuse(CUDA_ERROR_NOT_SUPPORTED, "pointer attribute %d is not emulated", attributes[i]);
        }
    }
    return CUDA_SUCCESS;
}
